#include "keeper/job_cap.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include "base/text.hpp"
#include "os/clock.hpp"

namespace berth {
namespace {

// A lease grows in steps, so that a run of small allocations does not ask the broker for each.
constexpr Bytes kGrowthStep = 64 * kMiB;
// The broker answers as soon as it has a fresh reading. This passes only if the broker or the driver is
// stuck.
constexpr Duration kGrowthPatience = std::chrono::seconds(3);
constexpr Duration kReportInterval = std::chrono::seconds(1);
// A caller sends its number directly after it connects.
constexpr Duration kCallerPatience = std::chrono::milliseconds(200);
constexpr size_t kMaxCallers = 256;

// The last number on the NSpid line is the pid by which the process knows itself.
pid_t pid_in_own_namespace(pid_t pid) {
  const std::string status = read_file(formatted("/proc/{}/status", pid)).value_or("");
  for (const std::string_view line : split(status, '\n')) {
    if (line.starts_with("NSpid:")) return to_integer<pid_t>(line.substr(line.rfind('\t') + 1)).value_or(pid);
  }
  return pid;
}

}  // namespace

JobCap::JobCap(Result<CapFolder> folder, const LeaseRecord& lease, Tether& tether, const Tell& tell)
    : lease_(lease), first_size_(lease.bytes_on_each()), tether_(tether), tell_(tell) {
  if (!folder) {
    note_miss("runs uncapped: " + folder.error().message);
    return;
  }
  folder_ = std::move(*folder);
  if (lease.terms.untracked)
    note_miss(
        "is untracked, and its cap does not reach work outside its own processes, such as a container's");
}

void JobCap::note_miss(const std::string& why) {
  if (std::exchange(state_, CapState::missed) == CapState::missed) return;
  tell_({Note::Kind::notice, 0, formatted("{} {}", format_lease_id(lease_.id), why)});
}

Time JobCap::next_deadline() const {
  const bool has_news = !reported_ || (folder_ && folder_->ledger().has_news);
  return std::min({has_news ? next_report_ : kNever, answer_due_, tidy_up_at_});
}

void JobCap::take_calls() {
  Fd connection(accept4(descriptor(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  Bytes wanted = 0;
  if (connection && wait_readable(connection.get(), monotonic_now() + kCallerPatience) &&
      read(connection.get(), &wanted, sizeof wanted) == sizeof wanted && callers_.size() < kMaxCallers)
    callers_.push_back({std::move(connection), wanted});
}

void JobCap::on_message(const BrokerMessage& message) {
  if (!folder_) return;
  if (const auto* granted = std::get_if<Granted>(&message)) on_growth(granted->lease);
  if (const auto* refused = std::get_if<Refused>(&message); refused != nullptr && refused->token == asked_)
    answer_due_ = kLongAgo;
  if (const auto* check = std::get_if<CheckCap>(&message)) {
    for (const ProcessId process : check->processes) check_process(process);
    report();
  }
}

void JobCap::on_growth(const LeaseRecord& lease) {
  if (lease.devices.size() != lease_.devices.size()) return;
  lease_ = lease;
  tether_.update(lease);
  for (size_t index = 0; index < lease.devices.size(); ++index)
    folder_->ledger().books()[index].limit = lease.devices[index].bytes;
}

// A capped process takes its slot before it makes a context, and so before the driver lists it.
void JobCap::check_process(ProcessId process) {
  const pid_t pid = pid_in_own_namespace(process.pid);
  if (std::ranges::any_of(folder_->ledger().pids, [&](const auto& owner) { return owner == pid; })) return;
  // One that is exiting may have lost its slot to another. It has lost its program by then too.
  const auto found = living(process);
  if (!found || is_missing(formatted("/proc/{}/exe", process.pid))) return;
  note_miss(formatted(
      "has missed its cap: {} (pid {}) uses the GPU without it; the usual causes are a program that "
      "changes LD_LIBRARY_PATH, a container, and graphics",
      printable(found->name), process.pid));
}

void JobCap::advance(Time now) {
  while (!callers_.empty()) {
    const Bytes wanted = callers_.front().wanted;
    const bool may_grow =
        wanted > lease_.bytes_on_each() && wanted <= lease_.extras.max_bytes && tether_.descriptor() >= 0;
    if (may_grow && asked_ == 0) {
      asked_ = tether_.ask_to_grow(
          std::min((wanted + kGrowthStep - 1) / kGrowthStep * kGrowthStep, lease_.extras.max_bytes));
      answer_due_ = now + kGrowthPatience;
    }
    if (may_grow && now < answer_due_) break;
    if (may_grow && answer_due_ != kLongAgo) has_unanswered_request_ = true;
    callers_.pop_front();
    asked_ = 0;
    answer_due_ = kNever;
  }
  if (now >= tidy_up_at_) {
    tidy_up_at_ = kNever;
    remove_abandoned_caps();
  }
  if (now < next_report_ || (reported_ && !(folder_ && folder_->ledger().has_news))) return;
  next_report_ = reported_ ? now + kReportInterval : now;
  report();
}

void JobCap::report() {
  CapReport now{.state = state_};
  if (folder_) {
    cap::LedgerHeader& ledger = folder_->ledger();
    ledger.has_news = false;
    now = {0, state_, counted_peak(ledger), ledger.refusals,
           std::min(ledger.refused_bytes.load(), kMaxBytes)};
    if (ledger.strayed && !std::exchange(told_of_stray_, true)) {
      tell_({Note::Kind::notice, 0,
             formatted("{} was refused memory on a GPU that is not its own; leave CUDA_VISIBLE_DEVICES as "
                       "berth sets it",
                       format_lease_id(lease_.id))});
    }
  }
  // A broker that did not keep the wish for a cap would not understand the report.
  if (std::exchange(reported_, now) != now && lease_.extras.cap == CapWish::on) tether_.report_cap(now);
}

void JobCap::add_to(Shortfall& shortfall) const {
  if (folder_) read_refusals(folder_->ledger(), shortfall);
  if (shortfall.refused_bytes) {
    shortfall.ceiling = lease_.extras.max_bytes;
    shortfall.gpu_bytes = lease_.devices[0].total_bytes;
  }
  if (lease_.bytes_on_each() != first_size_) shortfall.grown_to = lease_.bytes_on_each();
}

std::optional<Bytes> JobCap::peak() const {
  const Bytes peak = folder_ ? counted_peak(folder_->ledger()) : 0;
  return peak == 0 ? std::nullopt : std::optional(peak);
}

Bytes JobCap::context_bytes() const {
  if (!folder_) return 0;
  const cap::Book& book = folder_->ledger().books()[0];
  const Bytes each = book.context_bytes != 0 ? book.context_bytes.load() : cap::context_estimate(book.limit);
  return each * static_cast<Bytes>(std::ranges::count_if(
                    book.shares, [](const cap::Share& share) { return share.held > 0; }));
}

void JobCap::shrink_to(Bytes bytes) {
  if (!folder_ || state_ != CapState::on || asked_ != 0 || has_unanswered_request_ ||
      tether_.descriptor() < 0 || bytes + kGrowthStep > lease_.bytes_on_each())
    return;
  // A process claims first and reads the limit afterwards. So either it sees the new limit, or this sees its
  // claim.
  std::vector<Bytes> limits;
  bool fits = true;
  for (cap::Book& book : folder_->ledger().books()) {
    limits.push_back(book.limit.exchange(bytes));
    Bytes claimed = 0;
    for (const cap::Share& share : book.shares) claimed += share.claimed;
    fits = fits && claimed <= bytes;
  }
  for (size_t index = 0; !fits && index < limits.size(); ++index)
    folder_->ledger().books()[index].limit = limits[index];
  if (!fits) return;
  lease_.terms.resize(Size::of_bytes(bytes));
  for (GrantedDevice& device : lease_.devices) device.bytes = bytes;
  tether_.update(lease_);
  tether_.shrink(bytes);
}

void JobCap::remove() const {
  if (folder_) folder_->remove();
}

}  // namespace berth
