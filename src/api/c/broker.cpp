#include "api/c/boundary.hpp"
#include "api/c/list.hpp"
#include "berth/lease.hpp"

using namespace berth;
using namespace berth::c_api;

const char* berth_version() { return BERTH_VERSION; }

void berth_free(void* memory) { std::free(memory); }

berth_code berth_status_json(char** json) {
  clear(json);
  return guarded(__func__, {{"json", json}}, [&] {
    return status_json().map([&](const std::string& text) {
      *json = allocate(text.size() + 1);
      std::ranges::copy(text, *json);
    });
  });
}

berth_code berth_reclaimed_leases(berth_reclaimed_lease*** leases) {
  clear(leases);
  const auto to_row = [](const ReclaimedLease& lease, const auto& keep) {
    const std::chrono::nanoseconds when = lease.when.time_since_epoch();
    return berth_reclaimed_lease{keep(lease.id), keep(lease.name), keep(lease.reason),
                                 lease.uid,      lease.bytes,      when.count()};
  };
  return guarded(__func__, {{"leases", leases}}, [&] {
    return reclaimed_leases().map([&](const std::vector<ReclaimedLease>& all) {
      *leases = make_list<berth_reclaimed_lease>(all, to_row);
    });
  });
}

berth_code berth_set_broker_program(const char* path) {
  return guarded(__func__, {{"path", path}}, [&] { set_broker_program(path); });
}
