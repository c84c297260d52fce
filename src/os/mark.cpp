#include "os/mark.hpp"

#include <sys/random.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>

#include "os/clock.hpp"
#include "os/file.hpp"
#include "os/process.hpp"

namespace berth {
namespace {

// From the top: 8 fixed bits, 12 for the broker, one that is set for a submitted job, and 43 random.
constexpr Token kTokenPrefix = 0x4B;
constexpr unsigned kBrokerShift = 44;
constexpr Token kSubmittedBit = Token{1} << 43U;

Token prefix_for(std::string_view socket) {
  std::uint32_t hash = 0;
  for (const char letter : socket) hash = hash * 31 + static_cast<unsigned char>(letter);
  return kTokenPrefix << 12U | hash % 4093;
}

}  // namespace

Token new_token(std::string_view socket) {
  Token random = 0;
  if (getrandom(&random, sizeof random, GRND_NONBLOCK) != sizeof random) {
    random =
        static_cast<Token>(monotonic_now().time_since_epoch().count()) * static_cast<Token>(getpid() | 1);
  }
  return prefix_for(socket) << kBrokerShift | (random & (kSubmittedBit - 1));
}

Token new_token_for_submitted_job(std::string_view socket) { return new_token(socket) | kSubmittedBit; }

// No socket's hash has all of these bits set.
Token for_no_broker(Token token) { return token | Token{0xFFF} << kBrokerShift; }

bool is_stranger(std::optional<Token> mark, Token job) {
  return mark && (*mark == kDaemonMark || (*mark != job && (*mark & kSubmittedBit) != 0));
}

bool is_token_for(Token token, std::string_view socket) {
  return token >> kBrokerShift == prefix_for(socket);
}

bool is_token(Token token) { return token >> 56U == kTokenPrefix; }

Token set_mark(Token mark) {
  rlimit limit{};
  getrlimit(RLIMIT_LOCKS, &limit);
  const Token previous = std::exchange(limit.rlim_cur, mark);
  setrlimit(RLIMIT_LOCKS, &limit);
  return previous;
}

std::optional<Token> mark_of(pid_t pid) {
  rlimit limit{};
  std::optional<Token> value;
  if (prlimit(pid, RLIMIT_LOCKS, nullptr, &limit) == 0) {
    value = limit.rlim_cur;
  } else if (errno != ESRCH) {
    value = number_after(read_process_file(pid, "limits").value_or(""), "Max file locks");
  }
  if (value && (is_token(*value) || *value == kDaemonMark)) return value;
  return std::nullopt;
}

}  // namespace berth
