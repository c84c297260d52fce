#include "os/log_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

namespace berth {

Fd open_users_log(const std::string& path, bool starts_afresh) {
  for (size_t slash = path.find('/', 1); slash != std::string::npos; slash = path.find('/', slash + 1))
    mkdir(path.substr(0, slash).c_str(), 0777);
  // Opening a named pipe that nobody reads would otherwise hold the job's GPU for ever.
  Fd file(open(path.c_str(),
               O_WRONLY | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK | (starts_afresh ? O_TRUNC : 0), 0666));
  if (file) fcntl(file.get(), F_SETFL, O_APPEND);
  return file;
}

}  // namespace berth
