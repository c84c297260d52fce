#include "broker/waiting/matcher.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace berth {
namespace {

constexpr Bytes kLeftoverSteps = 128;
// Less than this is too little to measure a job in, so the job asks for a whole GPU after all.
constexpr Bytes kLeastLeftoverSteps = 8;

}  // namespace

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
  // The lease around it has been admitted already, and nothing inside a lease is measured by itself.
  if (asked.parent != 0) request.terms.pace = {};
  request.rest_of_sweep = asked.rest_of_sweep;
  request.is_optional = asked.resizes != 0 && asked.holder == Holder::job && asked.timeout == Duration();
  request.gives_up_at = after(asked.arrived, asked.timeout.value_or(config_.wait_timeout));
  if (asked.holder == Holder::manual) request.planned_length = asked.ttl;
  if (asked.holder == Holder::process) request.planned_length = asked.extras.due_after.value_or(kForever);
  for (DeviceSlot slot = 0; request.ram > 0 && slot < devices_.size(); ++slot) {
    // That pool is all of the host's memory, so a second account of it would only count the job twice.
    if (request.allowed[slot] && devices_[slot].info.is_default_pool &&
        request.terms.size.unit == Size::Unit::bytes)
      request.terms.size.amount =
          std::min(request.terms.size.amount + std::exchange(request.ram, 0), kMaxBytes);
  }
  if (request.ram > 0) devices_.list_ram();
  if (const Scheduler& scheduler = leases_.scheduler_for(asked.parent);
      !asked.keep_off.empty() && scheduler.check(request)) {
    request.allowed &= ~devices_.with_ids(asked.keep_off);
    if (!scheduler.check(request)) {
      return fail(
          ErrorCode::no_healthy_device,
          "too few of the GPUs that could hold it pass berth's test of CUDA; `berth doctor --gpu` says more");
    }
  }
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
  if (asked.takes_leftovers) {
    const auto left = leftovers_for(asked);
    asked.terms.size = left ? Size::of_bytes(*left) : Size();
    asked.terms.exclusive = !left;
    asked.extras.has_leftovers = left.has_value();
  }
  if (asked.terms.preemptible &&
      less(asked.extras.preemptions, asked.extras.requeues) >= config_.max_preemptions) {
    // If its quota could never hold it as an ordinary job, it had better stay what it is.
    asked.terms.preemptible = false;
    cut_to_quota(ticket);
    asked.terms.preemptible = !request_for(ticket).and_then(
        [&](const Request& made) { return leases_.scheduler_for(0).check(made); });
  }
  cut_to_quota(ticket);
}

std::optional<Bytes> Matcher::leftovers_for(const Acquire& asked) const {
  const auto selection = devices_.select(asked);
  if (!selection || asked.parent != 0) return std::nullopt;
  std::vector<Bytes> rooms;
  std::uint32_t without_services = 0;
  for (DeviceSlot slot = 0; slot < devices_.size(); ++slot) {
    const Ledger& ledger = leases_.scheduler_for(0).ledgers()[slot];
    if (!selection->allowed[slot] || ledger.health() != DeviceHealth()) continue;
    Bytes services = 0;
    for (const Ledger::Account& account : ledger.accounts()) {
      if (account.terms.service && !account.terms.preemptible)
        services +=
            account.terms.exclusive
                ? kMaxBytes
                : std::max(account.charge(), leases_.find(account.lease) == nullptr
                                                 ? 0
                                                 : leases_.find(account.lease)->record.findings.full_bytes);
    }
    // It is a little less than all, so that foreign memory can wobble.
    const Bytes step = std::max<Bytes>(ledger.capacity() / kLeftoverSteps, 1);
    const Bytes room = less(ledger.for_leases(), services + step) / step * step;
    if (services == 0) ++without_services;
    if (room >= kLeastLeftoverSteps * step) rooms.push_back(room);
  }
  if (without_services >= asked.gpus || rooms.size() < asked.gpus) return std::nullopt;
  std::ranges::sort(rooms, std::greater{});
  const Bytes quota = asked.terms.preemptible ? kUnlimited : config_.quotas.of(asked.terms.uid).vram;
  return std::clamp<Bytes>(quota / asked.gpus, 1, rooms[asked.gpus - 1]);
}

bool Matcher::have_leftovers_changed(const Acquire& asked) const {
  return leftovers_for(asked) !=
         (asked.extras.has_leftovers ? std::optional(asked.terms.size.amount) : std::nullopt);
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
