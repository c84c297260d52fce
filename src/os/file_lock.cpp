#include "os/file_lock.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <thread>

#include "os/clock.hpp"
#include "os/mark.hpp"

namespace berth {

Result<Fd> try_lock_file(const std::string& path, Time deadline) {
  Fd lock(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
  if (!lock) return system_failure("open " + path);
  while (flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return system_failure("lock " + path);
    if (monotonic_now() >= deadline) return Fd();
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return lock;
}

Fd detach_with_lock() {
  set_mark(kDaemonMark);
  Fd lock(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  close_all_except({lock.get(), STDOUT_FILENO});
  if (fork() != 0) _exit(0);
  setsid();
  return lock;
}

}  // namespace berth
