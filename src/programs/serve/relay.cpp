#include "programs/serve/relay.hpp"

#include "programs/serve/tcp.hpp"

namespace berth {

Relay::Relay(EventLoop& loop, Fd socket, const HttpHead& request, EventLoop::Handler on_ready)
    : socket_(loop, std::move(socket), std::move(on_ready)),
      head_to_send_(request.request_text()),
      answers_head_(request.method == "HEAD"),
      response_(HttpParser::for_response(answers_head_)) {}

void Relay::note_hang_up() {
  keeps_alive_ = false;
  if (state_ == State::connecting) state_ = State::refused;
  if (state_ == State::awaiting_response) state_ = State::dropped;
  if (state_ == State::in_response || state_ == State::tunnel) state_ = State::cut;
}

bool Relay::send() {
  for (std::string* bytes : {&head_to_send_, &body_to_send}) {
    const Flow flow = is_deaf_ ? Flow::ended : send_from(socket_.descriptor(), *bytes);
    if (state_ == State::connecting && flow == Flow::ended) note_hang_up();
    if (state_ == State::connecting && flow == Flow::moved) state_ = State::awaiting_response;
    // What it will not read is thrown away, so that a client that sends all before it reads gets the answer.
    is_deaf_ = flow == Flow::ended;
    if (is_deaf_) bytes->clear();
    if (!bytes->empty()) return false;
  }
  return state_ != State::refused;
}

void Relay::end_head(std::string& to_client) {
  const HttpHead head = response_->head();
  to_client += std::exchange(response_head_, {});
  keeps_alive_ = head.keeps_alive;
  if (head.status == 101) {
    state_ = State::tunnel;
  } else if (head.status < 200) {
    response_ = HttpParser::for_response(answers_head_);
  } else {
    state_ = State::in_response;
  }
}

size_t Relay::pass_on(std::string_view bytes, std::string& to_client) {
  while (!bytes.empty() && (state_ == State::awaiting_response || state_ == State::in_response)) {
    const auto taken = response_->feed(bytes);
    if (!taken) {
      note_hang_up();
      break;
    }
    (state_ == State::in_response ? to_client : response_head_).append(bytes.substr(0, *taken));
    bytes.remove_prefix(*taken);
    if (state_ == State::awaiting_response && response_->has_head()) end_head(to_client);
    if (state_ == State::in_response && response_->is_done()) state_ = State::done;
  }
  if (state_ != State::tunnel) return 0;
  to_client.append(bytes);
  return bytes.size();
}

size_t Relay::receive(std::string& to_client) {
  // A broken connection is read to its end, which the kernel's buffer bounds. The loop would spin otherwise.
  if (state_ == State::connecting || (!to_client.empty() && !is_broken(socket_.descriptor()))) return 0;
  std::string bytes;
  if (receive_into(socket_.descriptor(), bytes) == Flow::ended) note_hang_up();
  return pass_on(bytes, to_client);
}

void Relay::wait_for_server(bool client_can_take_more) {
  socket_.wait_for(client_can_take_more, !has_sent_all());
}

}  // namespace berth
