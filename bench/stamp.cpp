// A job that prints the monotonic time in nanoseconds, and exits. With an argument it first prints an empty
// line and waits for its input to end, so that the time is that of its exit rather than its start. Meanwhile
// it also prints the time at which it gets SIGUSR1.
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <ctime>

namespace {

void print_time(int /*signal*/ = 0) {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  dprintf(STDOUT_FILENO, "%lld\n", now.tv_sec * 1'000'000'000LL + now.tv_nsec);
}

}  // namespace

int main(int count, char** /*words*/) {
  char ignored = 0;
  // The signal can only interrupt the read, so the handler is free to print.
  if (count > 1) std::signal(SIGUSR1, print_time);
  if (count > 1 && (write(STDOUT_FILENO, "\n", 1) != 1 || read(STDIN_FILENO, &ignored, 1) < 0)) return 1;
  print_time();
  _exit(0);
}
