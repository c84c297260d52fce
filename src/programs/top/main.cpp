#include <fcntl.h>
#include <unistd.h>

#include "base/text.hpp"
#include "os/clock.hpp"
#include "os/signals.hpp"
#include "programs/top/top.hpp"
#include "ui/program.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

Result<Duration> parse_interval(std::string_view text) {
  auto interval = parse_duration(text);
  if (interval && (*interval < 100ms || *interval > 1h))
    return fail(ErrorCode::invalid, "{} is out of range; use 100ms to 1h", quote(text));
  return interval;
}

// Returns the signal that ended it, if one did. The terminal is restored by then.
Result<int> watch_until_done(Duration interval) {
  const sigset_t signals = signal_set({SIGWINCH, SIGCONT, SIGINT, SIGQUIT, SIGTERM, SIGHUP});
  set_signal_mask(signals);
  const auto terminal = Terminal::open();
  if (!terminal) return fail(terminal.error());
  if (auto started = start_broker_for_view(); !started) return fail(std::move(started.error()));

  EventLoop loop;
  Top top(loop, **terminal, interval);
  int ended_by = 0;
  const EventLoop::Watch keys(loop, Fd(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)), [&] {
    while (const auto key = Terminal::read_key()) top.on_key(*key);
    if (Terminal::has_hung_up()) ended_by = SIGHUP;
  });
  const EventLoop::Watch reader(loop, open_signal_reader(signals), [&] {
    while (const auto signal = read_signal(reader.descriptor())) {
      if (signal->number != SIGWINCH && signal->number != SIGCONT) ended_by = signal->number;
      if (ended_by == 0) top.on_resize();
    }
  });
  while (!top.is_done() && ended_by == 0) {
    top.advance(monotonic_now());
    loop.run_once(top.next_deadline());
  }
  return ended_by;
}

Result<int> top_command(Arguments arguments) {
  if (arguments.empty() || std::string_view(arguments[0]) != "top")
    return fail(ErrorCode::invalid, "this program is a part of berth; run `berth top`");
  Options options("top [--interval DURATION]",
                  "Shows the devices, the leases and the queue, live.\n\n"
                  "Keys:\n"
                  "  Up, Down, PgUp, PgDn, Home, End   select a job (also k, j, g, G)\n"
                  "  Tab     go between the leases and the queue\n"
                  "  c       cancel the job, after asking\n"
                  "  p       change a waiting job's priority\n"
                  "  l       open a submitted job's log (also Enter)\n"
                  "  d       show the next devices, if not all fit\n"
                  "  q       quit");
  Duration interval = 1s;
  options.option("interval", "DURATION", "time between updates (default: 1s)", interval, parse_interval);
  if (auto words = options.parse(arguments, 0, 0); !words) return fail(std::move(words.error()));
  auto ended_by = watch_until_done(interval);
  if (ended_by && *ended_by != 0) die_of(*ended_by);
  return ended_by;
}

}  // namespace
}  // namespace berth

int main(int count, char** words) { return berth::run_program(count, words, berth::top_command); }
