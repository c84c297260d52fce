#include "keeper/outcome.hpp"

#include <sys/wait.h>

#include <algorithm>

#include "base/text.hpp"
#include "job/command.hpp"

namespace berth {

using Kind = Note::Kind;

bool Outcome::take(const Note& note) {
  if (note.kind == Kind::ending) ended_by = static_cast<EndedBy>(note.value);
  if (note.kind == Kind::not_started) start_error = note.value;
  if (note.kind == Kind::usage) {
    peak = to_integer<Bytes>(note.text);
    overran = note.value != 0;
  }
  if (note.kind != Kind::exited && note.kind != Kind::exited_lingering) return note.kind == Kind::not_started;
  lingering = note.kind == Kind::exited_lingering;
  wait_status = note.value;
  return true;
}

bool Outcome::succeeded() const {
  return wait_status == 0 && start_error == 0 && ended_by == EndedBy::itself;
}

int Outcome::exit_status() const {
  if (start_error != 0) return cannot_run("", start_error).exit_status;
  if (ended_by == EndedBy::time_limit) return kExitTimeLimit;
  return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

Measurement Outcome::measurement(Bytes granted, bool had_whole_device, bool told_of_it) const {
  const bool died_of_it = told_of_it && ended_by == EndedBy::itself && !succeeded();
  return {granted, had_whole_device, peak, succeeded(), died_of_it || ended_by == EndedBy::overrun};
}

Bytes bytes_on_each(const LeaseRecord& lease) {
  return std::ranges::min(lease.devices, {}, &GrantedDevice::bytes).bytes;
}

}  // namespace berth
