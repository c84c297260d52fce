#include "keeper/channel.hpp"

#include <sys/socket.h>

#include <array>
#include <cerrno>

#include "job/fields.hpp"

namespace berth {

void fields(auto& field, Forward& forward) {
  field("signal", forward.signal)("is_from_terminal", forward.is_from_terminal)("stops_heard",
                                                                                forward.stops_heard);
}
void fields(auto& field, Remark& remark) { field("text", remark.text); }
void fields(auto& field, CommandStarted& started) { field("pid", started.pid); }
void fields(auto& field, CommandStopped& stopped) { field("signal", stopped.signal); }
void fields(auto& /*field*/, CommandContinued& /*continued*/) {}
void fields(auto& field, AboutToReap& exited) { field("wait_status", exited.wait_status); }
void fields(auto& field, NewTimeLimit& longer) { field("time_limit", longer.time_limit); }
void fields(auto& field, OutcomeSoFar& news) { fields(field, news.outcome); }
void fields(auto& field, CommandEnded& news) { fields(field, news.outcome); }

Result<std::pair<Channel, Channel>> Channel::make_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return system_failure("make a socket pair");
  return std::pair(Channel(Fd(ends[0])), Channel(Fd(ends[1])));
}

bool Channel::send_bytes(std::string_view packet) {
  return ::send(socket_.get(), packet.data(), packet.size(), MSG_NOSIGNAL | MSG_DONTWAIT) >= 0;
}
bool Channel::send(const Forward& forward) { return send_bytes(pack(forward)); }
bool Channel::send(const Note& note) { return send_bytes(encode_as(Format::message_pack, note, true)); }

std::optional<std::string> Channel::receive_bytes() {
  std::array<char, 64 << 10U> packet;  // NOLINT(*-member-init): filled by recv
  ssize_t count = 0;
  // A reset only says that the other side left notes unread; those that it sent can still be read.
  do {
    count = recv(socket_.get(), packet.data(), packet.size(), 0);
  } while (count < 0 && (errno == EINTR || errno == ECONNRESET));
  if (count > 0) return std::string(packet.data(), static_cast<size_t>(count));
  close();
  return std::nullopt;
}
std::optional<Forward> Channel::receive_forward() { return unpack<Forward>(receive_bytes().value_or("")); }
std::optional<Note> Channel::receive_note() { return unpack<Note>(receive_bytes().value_or("")); }

}  // namespace berth
