#include "broker/record/history.hpp"

#include <future>

#include "os/log.hpp"
#include "protocol/lines.hpp"

namespace berth {
namespace {

// The jobs of a busy queue share a write, which also stays out of the way of the next job's start.
constexpr Duration kWriteDelay = std::chrono::milliseconds(50);
constexpr Duration kDayWriteInterval = std::chrono::seconds(30);
constexpr Duration kClosingPatience = std::chrono::seconds(5);
constexpr size_t kMaxUnwritten = 10'000;

}  // namespace

std::optional<Error> History::Shelf::attempt(const std::function<void()>& work) {
  try {
    work();
    return std::nullopt;
  } catch (const StoreFailure& failure) {
    store.recover_from(failure);
    if (std::exchange(last_failure, failure.what()) != last_failure) log_line(last_failure);
  } catch (const CannotLook& failure) {
    store.close();
    last_failure = failure.what();
  }
  return Error{ErrorCode::system, last_failure};
}

void History::Shelf::write(std::vector<EndedLease> leases, const DayReply& day) {
  leases.resize(std::min(leases.size(), kMaxUnwritten - unwritten.size()));
  std::ranges::move(leases, std::back_inserter(unwritten));
  if (unwritten.empty() && day.points.empty()) return;
  // The second try is for a damaged file, which the first has moved aside.
  const auto add = [&] { store.add(unwritten, day); };
  if (!attempt(add) || !attempt(add)) unwritten.clear();
}

void History::add(EndedLease lease, Time now) {
  if (added_.size() < kMaxUnwritten) added_.push_back(std::move(lease));
  write_due_ = std::min(write_due_, now + kWriteDelay);
}

void History::keep_the_day(Time now) {
  if (now < day_due_) return;
  day_due_ = now + kDayWriteInterval;
  write_due_ = std::min(write_due_, now + kWriteDelay);
}

Result<> History::write_then(std::function<void(Shelf&)> work) {
  write_due_ = kNever;
  try {
    if (!worker_) worker_.emplace();
  } catch (const std::system_error& failure) {
    return fail(ErrorCode::system, "the broker cannot start a thread for the history: {}; try again later",
                failure.what());
  }
  worker_->run([shelf = shelf_, leases = std::exchange(added_, {}), day = day_.take(),
                work = std::move(work)]() mutable {
    shelf->write(std::move(leases), day);
    work(*shelf);
  });
  return {};
}

void History::advance(Time now) {
  // With no thread to be had, what was added stays for the next time.
  if (now >= write_due_) std::ignore = write_then([](Shelf&) {});
}

Result<> History::read(Reading reading, std::function<void(std::string)> deliver) {
  return write_then([reading = std::move(reading), deliver = std::move(deliver)](Shelf& shelf) {
    std::string line;
    const auto failure = shelf.attempt([&] { line = encode(reading(shelf.store)); });
    deliver(failure ? encode(BrokerMessage(Refused{0, *failure})) : std::move(line));
  });
}

void History::close() {
  const auto closed = std::make_shared<std::promise<void>>();
  const auto close_store = [closed](Shelf& shelf) {
    shelf.store.close();
    closed->set_value();
  };
  if (write_then(close_store)) closed->get_future().wait_for(kClosingPatience);
}

}  // namespace berth
