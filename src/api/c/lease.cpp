#include "api/c/boundary.hpp"
#include "api/c/handles.hpp"
#include "api/c/list.hpp"

using namespace berth;
using namespace berth::c_api;

namespace {

static_assert(BERTH_PRESSURE_OUT_OF_MEMORY == static_cast<int>(Pressure::out_of_memory));

Result<> hand_over(Result<Lease> granted, berth_lease** lease) {
  if (!granted) return tl::unexpected(std::move(granted.error()));
  std::string id = granted->id();
  *lease = new berth_lease{std::move(*granted), std::move(id)};
  return {};
}

}  // namespace

berth_code berth_reserve(const berth_request* request, berth_wait* wait, berth_lease** lease) {
  clear(lease);
  return guarded(__func__, {{"request", request}, {"lease", lease}},
                 [&] { return hand_over(reserve(request->request, options_of(wait)), lease); });
}

berth_code berth_try_reserve(const berth_request* request, berth_lease** lease) {
  clear(lease);
  return guarded(__func__, {{"request", request}, {"lease", lease}},
                 [&] { return hand_over(try_reserve(request->request), lease); });
}

int berth_lease_is_held(const berth_lease* lease) {
  return lease != nullptr && lease->lease.is_held() ? 1 : 0;
}

const char* berth_lease_id(const berth_lease* lease) { return lease == nullptr ? "" : lease->id.c_str(); }

uint64_t berth_lease_bytes(const berth_lease* lease) {
  uint64_t bytes = 0;
  guarded(__func__, {{"lease", lease}}, [&] { bytes = lease->lease.bytes(); });
  return bytes;
}

berth_code berth_lease_devices(const berth_lease* lease, berth_device*** devices) {
  clear(devices);
  return guarded(__func__, {{"lease", lease}, {"devices", devices}}, [&] {
    *devices = make_list<berth_device>(lease->lease.devices(), [](const LeasedDevice& device,
                                                                  const auto& keep) {
      return berth_device{keep(device.id), keep(device.kind), device.index, device.bytes, device.total_bytes};
    });
  });
}

berth_code berth_lease_environment(const berth_lease* lease, berth_variable*** variables) {
  clear(variables);
  return guarded(__func__, {{"lease", lease}, {"variables", variables}}, [&] {
    *variables =
        make_list<berth_variable>(lease->lease.environment(), [](const auto& entry, const auto& keep) {
          const std::optional<std::string>& value = entry.second;
          return berth_variable{keep(entry.first), value ? keep(*value) : nullptr};
        });
  });
}

berth_code berth_lease_resize(berth_lease* lease, const char* size, berth_wait* wait) {
  return guarded(__func__, {{"lease", lease}},
                 [&] { return lease->lease.resize(amount_of(size), options_of(wait)); });
}

berth_code berth_lease_resize_bytes(berth_lease* lease, uint64_t bytes, berth_wait* wait) {
  return guarded(__func__, {{"lease", lease}},
                 [&] { return lease->lease.resize(Amount::bytes(bytes), options_of(wait)); });
}

berth_code berth_lease_on_pressure(berth_lease* lease, berth_pressure_callback callback, void* context) {
  return guarded(__func__, {{"lease", lease}}, [&] {
    if (callback == nullptr) return lease->lease.on_pressure(nullptr);
    lease->lease.on_pressure([callback, context](const PressureChange& change) {
      const berth_pressure_change view{static_cast<int>(change.from), static_cast<int>(change.to),
                                       change.fraction, change.used_bytes, change.budget_bytes};
      callback(&view, context);
    });
  });
}

void berth_lease_release(berth_lease* lease) {
  if (lease != nullptr) lease->lease.release();
}

void berth_lease_free(berth_lease* lease) { delete lease; }
