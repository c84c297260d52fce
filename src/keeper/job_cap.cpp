#include "keeper/job_cap.hpp"

#include <algorithm>

#include "base/plain_text.hpp"
#include "base/text.hpp"
#include "os/clock.hpp"

namespace berth {
namespace {

constexpr Duration kReportInterval = std::chrono::seconds(1);

// The last number on the NSpid line is the pid by which the process knows itself.
pid_t pid_in_own_namespace(pid_t pid) {
  const std::string status = read_file(formatted("/proc/{}/status", pid)).value_or("");
  return to_integer<pid_t>(split(text_after(status, "NSpid:").value_or(""), '\t').back()).value_or(pid);
}

}  // namespace

JobCap::JobCap(Result<CapFolder> folder, const LeaseRecord& lease, Tether& tether, const Tell& tell)
    : first_lease_(lease), tether_(tether), tell_(tell) {
  if (!folder) {
    note_miss("runs uncapped: " + folder.error().message);
    return;
  }
  folder_ = std::move(*folder);
  growth_.emplace(*folder_, lease, tether);
  if (lease.terms.untracked)
    note_miss(
        "is untracked, and its cap does not reach work outside its own processes, such as a container's");
}

void JobCap::note_miss(const std::string& why) {
  // The user of a guarded job has not asked for anything, and so is not told. The status shows it.
  if (std::exchange(state_, CapState::missed) != CapState::on) return;
  tell_(Remark{formatted("{} {}", format_lease_id(first_lease_.id), why)});
}

JobCap::Descriptors JobCap::descriptors() const {
  if (!folder_) return {};
  return {folder_->listener(), folder_->lock(), folder_->libraries_lock()};
}

Time JobCap::next_deadline() const {
  const bool has_news = !reported_ || (folder_ && folder_->ledger().has_news);
  return std::min(
      {has_news ? next_report_ : kNever, growth_ ? growth_->next_deadline() : kNever, tidy_up_at_});
}

void JobCap::on_message(const BrokerMessage& message) {
  if (!folder_) return;
  growth_->on_message(message);
  if (const auto* check = std::get_if<CheckCap>(&message)) {
    for (const ProcessId process : check->processes) check_process(process);
    report();
  }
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
  if (growth_) growth_->advance(now);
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
    if (ledger.saw_unknown_location)
      note_miss("has missed its cap: it uses a kind of CUDA memory that is newer than berth; upgrade berth");
    now = {0, state_, counted_peak(ledger), ledger.refusals,
           std::min(ledger.refused_bytes.load(), kMaxBytes)};
    if (ledger.strayed && !std::exchange(told_of_stray_, true)) {
      tell_(Remark{
          formatted("{} was refused memory on a GPU that is not its own; leave CUDA_VISIBLE_DEVICES as "
                    "berth sets it",
                    format_lease_id(first_lease_.id))});
    }
  }
  if (std::exchange(reported_, now) != now) tether_.report_cap(now);
}

void JobCap::add_to(Shortfall& shortfall) const {
  if (folder_) read_refusals(folder_->ledger(), monotonic_now(), shortfall);
  if (shortfall.refused_bytes) {
    shortfall.ceiling = first_lease_.extras.max_bytes;
    shortfall.gpu_bytes = first_lease_.devices[0].total_bytes;
  }
  const Bytes size =
      growth_ ? std::max(growth_->lease().bytes_on_each(), growth_->lease().findings.full_bytes) : 0;
  if (size != 0 && size != first_lease_.bytes_on_each()) shortfall.grown_to = size;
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

void JobCap::remove() const {
  if (folder_) folder_->remove();
}

}  // namespace berth
