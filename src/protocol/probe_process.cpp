#include "protocol/probe_process.hpp"

#include <sys/wait.h>

#include "base/text.hpp"
#include "os/capture.hpp"
#include "os/clock.hpp"
#include "os/paths.hpp"
#include "os/process.hpp"
#include "os/spawn.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

constexpr int kSilentIntervals = 3;
// However short the interval, a program needs time to start.
constexpr Duration kLeastPatience = 1s;
constexpr size_t kMaxLineBytes = 64U << 10U;

}  // namespace

ProbeProcess::~ProbeProcess() {
  stop();
  if (unreaped_ == 0) return;
  // Briefly, so that it leaves no zombie.
  if (const Fd ended = open_pidfd(read_process(unreaped_).value_or(Process{}).id)) {
    [[maybe_unused]] const bool in_time = wait_readable(ended.get(), monotonic_now() + 50ms);
  }
  waitpid(unreaped_, nullptr, WNOHANG);
}

Result<> ProbeProcess::start() {
  auto output = make_pipe();
  auto errors = make_pipe();
  if (!output || !errors) return fail(output ? errors.error() : output.error());
  Spawn probe{
      .arguments = setup_.command.empty() ? std::vector{sibling_program("berth-probe")} : setup_.command,
      .environment = Environment::inherited(),
      .reset_signals = true,
      .own_process_group = true,
      .ends_with_parent = true,
      .output = output->writer.get(),
      .errors = errors->writer.get()};
  probe.program = probe.arguments[0];
  probe.environment.set("BERTH_GATE_INTERVAL_MS", std::to_string(setup_.interval / 1ms));
  probe.environment.set("BERTH_GATE_DEVICE", setup_.device);
  const auto pid = spawn(probe);
  if (!pid)
    return fail(ErrorCode::system, "the probe {} cannot be run: {}", quote(probe.program),
                errno_text(pid.error()));
  pid_ = *pid;
  note_.clear();
  samples_.watch.emplace(loop_, std::move(output->reader), [this] { read(samples_); });
  notes_.watch.emplace(loop_, std::move(errors->reader), [this] { read(notes_); });
  return {};
}

void ProbeProcess::read(Stream& stream) {
  const bool ended = stream.lines.fill_from(stream.watch->descriptor()) == LineBuffer::Fill::ended;
  if (ended) stream.lines.end_line();
  while (const auto line = stream.lines.next_line()) {
    if (&stream == &notes_) {
      note_ = printable(trim(*line), 300);
    } else if (const auto sample = parse_gate_sample(*line)) {
      heard_ = monotonic_now();
      on_sample_(*sample);
    }
  }
  if (ended || stream.lines.pending() > kMaxLineBytes) stream.lines.clear();
  if (ended) stream.watch.reset();
}

// It has not been reaped, so the group's number cannot be another's.
void ProbeProcess::stop() {
  if (pid_ == 0) return;
  kill(-pid_, SIGKILL);
  kill(pid_, SIGKILL);
  unreaped_ = std::exchange(pid_, 0);
  if (notes_.watch) read(notes_);
  for (Stream* stream : {&samples_, &notes_}) {
    stream->watch.reset();
    stream->lines.clear();
  }
}

void ProbeProcess::advance(Time now) {
  if (pid_ != 0 && (!samples_.watch || now >= next_deadline())) stop();
  if (unreaped_ != 0) {
    if (waitpid(unreaped_, nullptr, WNOHANG) != 0) unreaped_ = 0;
    next_reap_ = now + 20ms;
  }
  if (pid_ != 0 || unreaped_ != 0 || now < started_ + setup_.interval) return;
  started_ = now;
  if (auto running = start(); !running) note_ = running.error().message;
}

Time ProbeProcess::next_deadline() const {
  if (pid_ == 0) return unreaped_ != 0 ? next_reap_ : started_ + setup_.interval;
  return std::max(std::max(started_, heard_) + kSilentIntervals * setup_.interval,
                  heard_ < started_ ? started_ + kLeastPatience : kLongAgo);
}

}  // namespace berth
