#include "broker/shell/board_link.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/hash.hpp"
#include "broker/board/board.hpp"
#include "broker/events.hpp"
#include "broker/turn.hpp"
#include "os/clock.hpp"

namespace berth {
namespace {

// Only such a look finds the files that were removed, this broker's own among them.
constexpr Duration kLookInterval = std::chrono::seconds(1);
constexpr Duration kIdleLookInterval = std::chrono::seconds(60);

std::uint64_t key_of(const BrokerIdentity& self) {
  return StableHash().add(self.paths.socket).add(formatted("{} {}", self.uid, self.pid_namespace)).value();
}

// Only root can make the system broker's folder.
bool speaks_for_all(uid_t owner) {
  struct stat folder {};
  return owner == 0 || (lstat(kSystemFolder, &folder) == 0 && folder.st_uid == owner);
}

}  // namespace

BoardLink::BoardLink(EventLoop& loop, Core& core) : core_(core), folder_(key_of(core.self), kMaxEntryBytes) {
  if (Fd copy(fcntl(folder_.descriptor(), F_DUPFD_CLOEXEC, 0)); copy)
    news_.emplace(loop, std::move(copy), [this] { has_heard_ = true; });
  core_.board.own_name = folder_.own_name();
  core_.board.problem = folder_.problem();
}

void BoardLink::read_news(bool looks_at_all) {
  for (BoardFolder::File& file : folder_.take_news(looks_at_all)) {
    BoardNews news{std::move(file.name),
                   file.owner,
                   speaks_for_all(file.owner),
                   std::nullopt,
                   std::move(file.problem),
                   file.was_missed,
                   monotonic_now()};
    if (file.text) {
      auto entry = parse_entry(*file.text);
      if (entry) news.entry = std::move(*entry);
      if (!entry) news.problem = std::move(entry.error().message);
    }
    on_board_news(core_, std::move(news));
  }
}

void BoardLink::publish() {
  folder_.publish(encode_entry(core_.board.published));
  core_.board.own_name = folder_.own_name();
  core_.board.problem = folder_.problem();
}

void BoardLink::before_turn() {
  if (!is_anyone_interested(core_) && !has_bookings()) return;
  const bool looks_at_all = core_.now >= looked_at_all_ + kLookInterval &&
                            (!core_.board.peers.empty() || !core_.board.complaints.empty() ||
                             has_bookings() || !core_.questions.empty());
  if (looks_at_all) looked_at_all_ = core_.now;
  // News that came while this broker was idle did not wake it. With no watch, every turn has to look.
  if (looks_at_all || has_heard_ || !is_listening_ || !news_ || core_.board.published.format == 0)
    read_news(looks_at_all);
  const bool may_be_lost = std::exchange(has_heard_, false) || looks_at_all || !core_.questions.empty() ||
                           core_.now >= core_.readings.next_tick;
  if (may_be_lost && folder_.has_lost_own_file()) publish();
}

void BoardLink::exchange() {
  if (std::exchange(core_.out.has_new_entry, false)) publish();
  for (const std::string& name : std::exchange(core_.out.abandoned_entries, {})) folder_.remove(name);
  // This also takes away the news of this broker's own entry, which would only wake it.
  const bool listens = core_.readings.is_anyone_interested || has_bookings();
  if (listens) read_news(false);
  if (news_ && std::exchange(is_listening_, listens) != listens) news_->wait_for(listens, false);
}

Time BoardLink::next_deadline() const { return has_bookings() ? looked_at_all_ + kIdleLookInterval : kNever; }

void BoardLink::close() {
  if (core_.leases.all().empty() && !has_bookings() && core_.board.published.format != 0)
    folder_.remove(folder_.own_name());
}

}  // namespace berth
