#include "broker/waiting/matcher.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace berth {

Result<Request> Matcher::request_for(const Ticket& ticket) {
  const Acquire& asked = ticket.request;
  auto selection = devices_.select(asked);
  if (const Holding* parent = leases_.find(asked.parent)) {
    DeviceSet held;
    std::vector<std::string> labels;
    for (const Holding::Use& use : parent->uses) {
      held[use.device] = use.reserved > 0;
      if (use.reserved > 0) labels.push_back(devices_[use.device].label());
    }
    if (!selection || (selection->allowed &= held).none()) {
      return fail(ErrorCode::no_device,
                  "this runs inside {}, and can use only {}; leave --device and --require out",
                  format_lease_id(asked.parent), join(labels, ", "));
    }
  }
  if (!selection) return fail(std::move(selection.error()));
  Request request{asked.id,
                  asked.terms,
                  asked.priority,
                  asked.arrived,
                  asked.gpus,
                  selection->allowed,
                  std::move(selection->preferred),
                  asked.ignore_gate,
                  asked.resizes,
                  {},
                  asked.ram_bytes,
                  ticket.waited_before};
  request.is_optional = asked.resizes != 0 && asked.holder == Holder::job;
  for (DeviceSlot slot = 0; request.ram > 0 && slot < devices_.size(); ++slot) {
    // That pool is all of the host's memory, so a second account of it would only count the job twice.
    if (request.allowed[slot] && devices_[slot].info.is_default_pool &&
        request.terms.size.unit == Size::Unit::bytes)
      request.terms.size.amount =
          std::min(request.terms.size.amount + std::exchange(request.ram, 0), kMaxBytes);
  }
  if (request.ram > 0) devices_.list_ram();
  if (!asked.avoid.empty()) {
    Request elsewhere = request;
    elsewhere.allowed &= ~devices_.with_ids(asked.avoid);
    if (leases_.scheduler_for(asked.parent).check(elsewhere)) return elsewhere;
  }
  return request;
}

Result<> Matcher::check(Acquire request) {
  request.parent = 0;
  Ticket ticket{std::move(request)};
  fit_to_devices(ticket);
  return request_for(ticket).and_then(
      [&](const Request& made) { return leases_.scheduler_for(0).check(made); });
}

void Matcher::fit_to_devices(Ticket& ticket) {
  Acquire& asked = ticket.request;
  if (asked.takes_all_visible) asked.gpus = std::max(asked.gpus, devices_.count_visible_gpus(asked));
  cut_to_quota(ticket);
}

bool Matcher::cut_to_quota(Ticket& ticket) {
  Acquire& asked = ticket.request;
  const Bytes quota = config_.quotas.of(asked.terms.uid).vram;
  if (!asked.up_to_quota || asked.terms.size != Size() || asked.parent != 0 || quota == kUnlimited)
    return false;
  const auto whole = request_for(ticket);
  if (!whole || leases_.scheduler_for(0).check(*whole)) return false;
  asked.terms.resize(Size::of_bytes(std::max<Bytes>(quota / asked.gpus, 1)));
  return true;
}

}  // namespace berth
