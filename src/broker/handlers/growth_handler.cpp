#include "broker/handlers/growth_handler.hpp"

#include <algorithm>

#include "broker/board/own_entry.hpp"
#include "broker/core.hpp"
#include "broker/handlers/access.hpp"
#include "broker/leases/growth.hpp"
#include "broker/waiting/unloaded_servers.hpp"
#include "cap/ledger_layout.hpp"

namespace berth {
namespace {

// A driver can take this long to free the memory of a job that has made way.
constexpr Duration kTimeToFree = std::chrono::seconds(30);
// In a container the cap cannot measure its contexts, and the last reading may be older than the job's last
// allocation. So growth that comes this close to another's memory waits for a new reading.
constexpr Bytes kUncountedAllowance = 2 * kGiB;

void answer_after_next_reading(Core& core, ClientId from, const Grow& question);

// The job is told only once the other brokers are known to have left it the room. If they have not, `undo`
// takes it back, and the question is decided again.
void allow(Core& core, ClientId from, const Grow& question, std::function<void()> tell,
           std::function<void(Holding&)> undo) {
  confirm_after_exchange(
      core, question.id, core.board.takings,
      [&core, from, question, tell = std::move(tell), undo = std::move(undo)](bool has_room) {
        Holding* holding = core.leases.find(question.id);
        if (holding == nullptr) return;
        if (has_room) return tell();
        undo(*holding);
        answer_after_next_reading(core, from, question);
      });
}

// False, with nothing sent, if the memory is not there for the job.
bool try_to_allow(Core& core, Holding& holding, const Grow& question, Bytes margin) {
  const ClientId from = holding.client;
  const auto slot = core.devices.slot_with_id(question.device);
  // berth has promised nothing of a device that it does not know.
  if (!slot) {
    core.out.send(from, GrowAnswer{question.token, question.bytes});
    return true;
  }
  const Size size = holding.record.terms.size;
  if (note_loading(core, holding)) {
    allow(
        core, from, question,
        [&core, from, question] {
          core.pending_grants.push_back({question.id, from, question.token, std::nullopt, true});
        },
        [&core, size](Holding& server) {
          note_unloaded(core, server);
          std::ignore = core.leases.shrink(server, size, core.now);
        });
    return true;
  }
  const auto use = std::ranges::find(holding.uses, *slot, &Holding::Use::device);
  // The driver may know of more than the cap does, such as the true size of the job's contexts.
  const Bytes observed = use == holding.uses.end() ? 0 : use->observed;
  const Bytes needed = std::max(question.bytes, observed + question.pending_bytes);
  const Bytes room = room_to_grow(core.leases, holding, *slot, core.now);
  if (needed + margin > room) return false;
  const Bytes slack = std::min(cap::kGrowthStep, room - needed);
  const GrowAnswer answer{question.token, question.bytes + slack};
  if (use == holding.uses.end() || use->reserved == 0) {
    core.out.send(from, answer);
    return true;
  }
  allow(
      core, from, question, [&core, from, answer] { core.out.send(from, answer); },
      [&core, index = use - holding.uses.begin(), before = use->grown](Holding& grower) {
        set_growth(core.leases, grower, grower.uses.at(index), before);
      });
  set_growth(core.leases, holding, *use, needed + slack);
  return true;
}

void refuse_growth(Core& core, const Holding& holding, const Grow& question) {
  GrowAnswer answer{question.token};
  const Bytes full = holding.record.findings.full_bytes;
  const bool is_own_device =
      std::ranges::count(holding.record.devices, question.device, &GrantedDevice::id) > 0;
  // If all of a server's lease cannot be had, what it needs just now may still be.
  for (const Bytes bytes : {question.bytes, full}) {
    if (is_own_device && question.bytes <= full && could_make_way_for(core, holding, bytes))
      answer.lease_bytes = bytes;
  }
  answer.timeout = core.config.on_demand_timeout + core.config.scheduler.max_preempt_grace + kTimeToFree;
  core.out.send(holding.client, answer);
}

// The last reading may still show memory that has been freed, and nobody is refused for that.
void answer_after_next_reading(Core& core, ClientId from, const Grow& question) {
  const auto answer = [&core, from, question] {
    Holding* asker = core.leases.find(question.id);
    if (asker != nullptr && asker->client == from && !try_to_allow(core, *asker, question, 0))
      refuse_growth(core, *asker, question);
  };
  if (!answer_after_reading(core, answer)) answer();
}

}  // namespace

Result<> handle(Core& core, const Client& client, const Grow& question) {
  Holding* holding = held_through(core, client, question.id);
  if (holding == nullptr || holding->record.holder != Holder::job) return no_such_lease(question.id);
  // The cap keeps no count of a device that is not the lease's, so only a new reading says what the job has
  // there.
  const bool is_own_device =
      std::ranges::count(holding->record.devices, question.device, &GrantedDevice::id) > 0;
  if (is_own_device && try_to_allow(core, *holding, question, kUncountedAllowance)) return {};
  answer_after_next_reading(core, client.id, question);
  return {};
}

Result<> handle(Core& core, const Client& client, const GrowthReport& report) {
  Holding* holding = held_through(core, client, report.id);
  if (holding == nullptr || holding->record.holder != Holder::job) return {};
  for (size_t index = 0; index < holding->record.devices.size(); ++index) {
    Holding::Use& use = holding->uses[index];
    const Bytes bytes = index < report.bytes.size() ? report.bytes[index] : 0;
    const Bytes room = room_to_grow(core.leases, *holding, use.device, core.now);
    use.grew_unasked = bytes > room;
    set_growth(core.leases, *holding, use, std::min({bytes, room, kMaxBytes}));
  }
  return {};
}

}  // namespace berth
