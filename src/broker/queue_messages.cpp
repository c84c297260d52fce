// What the broker does for the messages of the queue and of the views, and who may send them.
#include "broker/broker.hpp"
#include "broker/waiting/request_check.hpp"

namespace berth {
namespace {

// So that sums cannot wrap.
constexpr std::uint64_t kMaxBacklogJobs = std::uint64_t{1} << 32U;

}  // namespace

// The devices as they were last seen are enough for a yes, so an idle GPU is woken only before a no.
Result<> Broker::check_only(const Client& client, Acquire& request, Time now) {
  reload_config();
  if (config_file_.problem()) return fail(*config_file_.problem());
  if (auto checked = check_request(request, config_); !checked) return checked;
  request.terms.uid = client.peer.uid;
  if (room_.check(request) && knows_sizes_ &&
      (!devices_.is_listed(kRamSlot) || scheduler_.ledgers()[kRamSlot].has_been_read())) {
    server_.send(client.id, Done{});
    return {};
  }
  return answer_after_reading(now, [this, id = client.id, request, now](Time) {
    knows_sizes_ = monitor_.has_looked_since(now);
    auto checked = monitor_.is_ready() ? room_.check(request) : Result<>();
    if (!checked) return refuse_request(id, request.token, std::move(checked.error()));
    server_.send(id, Done{});
  });
}

Result<> Broker::handle(const Client& client, const GetUsage& request, Time /*now*/) {
  const Holding* holding = leases_.find(request.id);
  if (holding == nullptr) return no_such_lease(request.id);
  server_.send(client.id,
               Usage{request.id, holding->measured_peak(), holding->has_overrun, holding->ram_peak});
  return {};
}

Result<> Broker::handle(const Client& client, const GetHistory& request, Time now) {
  if (server_.is_congested() || server_.has_unread(client.id))
    return fail(ErrorCode::queue_full, "the broker has too many unread answers; try again later");
  if (leases_.commit(now, true)) history_.flush();
  server_.send_line(client.id, history_.reply_line(std::min(request.limit, kMaxHistory)));
  return {};
}

Result<> Broker::handle(const Client& client, const Backlog& backlog, Time /*now*/) {
  backlogs_[client.id] = {client.peer.uid, std::min(backlog.jobs, kMaxBacklogJobs)};
  return {};
}

std::vector<UserBacklog> Broker::backlog_by_user() const {
  std::map<Uid, std::uint64_t> sums;
  for (const auto& [client, backlog] : backlogs_) sums[backlog.uid] += backlog.jobs;
  std::vector<UserBacklog> backlogs;
  for (const auto& [uid, jobs] : sums) {
    if (jobs > 0) backlogs.push_back({uid, jobs});
  }
  return backlogs;
}

Result<> Broker::handle(const Client& client, const Change& change, Time /*now*/) {
  Ticket* ticket = room_.find(change.id);
  if (ticket == nullptr && leases_.find(change.id) == nullptr) return no_such_lease(change.id);
  if (ticket == nullptr) {
    return fail(ErrorCode::invalid, "{} has been granted; a priority matters only while a request waits",
                format_lease_id(change.id));
  }
  if (auto allowed = check_controls(client, ticket->request.terms.uid, change.id); !allowed) return allowed;
  if (auto checked = check_priority(change.priority); !checked) return checked;
  room_.set_priority(*ticket, change.priority);
  server_.send(client.id, Done{});
  return {};
}

}  // namespace berth
