#include "broker/handlers/status_desk.hpp"

#include <algorithm>

#include "broker/core.hpp"
#include "broker/guards/blame.hpp"
#include "broker/guards/neighbour_watch.hpp"
#include "broker/handlers/access.hpp"
#include "broker/leases/liveness.hpp"
#include "broker/views/status_view.hpp"
#include "client/broker_link.hpp"

namespace berth {
namespace {

constexpr Duration kStatusPatience = kDriverTimeout + std::chrono::milliseconds(300);
constexpr size_t kMaxQuestions = 16'384;

}  // namespace

Result<> handle(Core& core, const Client& client, const GetStatus& request) {
  core.readings.onlooker_seen = core.now;
  const auto answer = [&core, asker = StatusAsker{client.id, client.peer.uid, request}] {
    core.out.status_askers.push_back(asker);
  };
  // A view asks each second, and the devices are being read for it anyway.
  constexpr Duration kRecentEnough = std::chrono::milliseconds(500);
  if (!core.watchers.contains(client.id) || !has_looked_since(core, core.now - kRecentEnough))
    return answer_after_reading(core, answer);
  answer();
  return {};
}

Result<> handle(Core& core, const Client& client, const Stop& stop) {
  if (!is_administrator(core, client))
    return fail(ErrorCode::denied, "only an administrator may stop this broker; ask one");
  follow_holders(core);
  if (!stop.force && !core.leases.all().empty()) {
    return fail(
        ErrorCode::invalid,
        "the broker still has {} lease(s), such as {}; wait or cancel them, or add --force: jobs then run on",
        core.leases.all().size(), format_lease_id(core.leases.all().begin()->first));
  }
  const Error closed = broker_was_stopped().value();
  while (!core.room.tickets.empty()) refuse_waiter(core, core.room.tickets.begin()->first, closed);
  for (const auto& [waiter, request] : std::exchange(core.recovery.deferred, {}))
    core.out.send(waiter.id, Refused{request.token, closed});
  for (const ClientId other : core.clients) core.out.send(other, Stopping{});
  core.out.send(client.id, Pong{about_broker(core), std::nullopt});
  core.is_stopping = true;
  return {};
}

Result<> handle(Core& core, const Client& client, const GetUsage& request) {
  const auto answer = [&core, to = client.id, id = request.id]() {
    const Holding* holding = core.leases.find(id);
    if (holding == nullptr) return core.out.send(to, Refused{0, no_such_lease(id).value()});
    const LeaseFindings& found = holding->record.findings;
    const PlacedLease* placed = core.scheduler.lease(id);
    core.out.send(
        to,
        Usage{id, holding->measured_peak(), holding->measured.has_overrun, holding->measured.ram_peak,
              found.peak_is_partial && found.cap != CapState::on,
              who_took_memory(*holding, core.config.sample_interval, core.now), holding->theft.is_by_job,
              has_shared(core, *holding), holding->measured.mean_cpus, holding->measured.mean_load_percent,
              placed == nullptr ? std::nullopt : core.scheduler.appetites().lesson_of(*placed, core.now)});
  };
  const Holding* holding = core.leases.find(request.id);
  // The job that took the memory may have done so since the last reading.
  if (request.has_failed && holding != nullptr && holding->record.devices.at(0).kind != DeviceKind::pool) {
    return answer_after_reading(core, answer);
  }
  answer();
  return {};
}

Result<> handle(Core& core, const Client& client, const Ping& /*ping*/) {
  core.out.send(client.id, Pong{about_broker(core), core.config_problem});
  return {};
}

Result<> handle(Core& core, const Client& client, QueueReport& report) {
  core.submitted.note(client, std::move(report));
  return {};
}

Result<> answer_after_reading(Core& core, std::function<void()> answer) {
  if (core.questions.size() >= kMaxQuestions)
    return fail(ErrorCode::queue_full, "the broker has too many unanswered questions; try again later");
  core.readings.refresh_asked = core.now;
  core.questions.push_back({core.now, std::move(answer)});
  return {};
}

void answer_questions(Core& core) {
  const auto unanswerable = std::ranges::find_if(core.questions, [&](const Question& question) {
    return core.now < question.asked + kStatusPatience && !has_looked_since(core, question.asked);
  });
  const std::vector<Question> due(core.questions.begin(), unanswerable);
  core.questions.erase(core.questions.begin(), unanswerable);
  for (const Question& question : due) question.answer();
  if (!due.empty()) core.has_news = true;
}

std::vector<std::string> standing_notices(Core& core) {
  std::vector<std::string> notices;
  for (DeviceSlot slot = 0; slot < core.devices.size(); ++slot) {
    const Device& device = core.devices[slot];
    if (device.present && device.info.is_default_pool) {
      notices.emplace_back(core.config.devices.use_gpus
                               ? "no GPU found, so host memory (pool \"host\") is shared instead"
                               : "use_gpus is off, so host memory (pool \"host\") is shared instead");
    }
  }
  if (core.board.problem) {
    notices.push_back(
        formatted("this broker cannot use the board ({}), so it and other users' brokers may grant the same "
                  "memory; mend that, or set "
                  "BERTH_BOARD to a folder that all users can write to",
                  core.board.problem->message));
  }
  return notices;
}

Time deadline_of_questions(const Core& core) {
  return core.questions.empty() ? kNever : core.questions.front().asked + kStatusPatience;
}

}  // namespace berth
