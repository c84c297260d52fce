#include "programs/serve/connection.hpp"

#include <sys/socket.h>

#include <cerrno>

#include "base/text.hpp"
#include "os/clock.hpp"
#include "programs/serve/tcp.hpp"

namespace berth {
namespace {

// How long a client may take over a head, between requests, or without sending or reading a byte of a body.
constexpr Duration kClientPatience = std::chrono::seconds(120);

Answer bad_request(const Error& error) {
  return Answer::error(error.code == ErrorCode::queue_full ? 431 : 400, "bad_request",
                       "the request is refused, because " + error.message);
}

Answer too_large(Bytes limit) {
  return Answer::error(
      413, "too_large",
      formatted("the request's body is over {}; send less, or raise max_body", format_bytes(limit)));
}

}  // namespace

Connection::Exchange::Exchange(SpoolSpace& space)
    : parser(HttpParser::for_request([this](std::string_view piece) {
        body_bytes += piece.size();
        if (finder) finder->feed(piece);
      })),
      spool(space) {}

Connection::Connection(EventLoop& loop, Fd socket, Address address, Router& router, SpoolSpace& spool_space)
    : loop_(loop),
      address_(std::move(address)),
      router_(router),
      spool_space_(spool_space),
      exchange_(std::make_unique<Exchange>(spool_space)),
      last_progress_(monotonic_now()) {
  client_.emplace(loop, std::move(socket), [this] { on_client_ready(); });
}

bool Connection::is_idle() const { return to_client_.empty() && !exchange_->has_begun; }

// Closing the relay is what tells the server that the client has gone.
void Connection::close() {
  if (exchange_->visit) exchange_->visit->stage = Visit::Stage::over;
  exchange_->relay.reset();
  client_.reset();
}

void Connection::end_exchange(bool keeps_alive) {
  const bool goes_on = keeps_alive && exchange_->parser->is_done() && exchange_->head.keeps_alive;
  if (exchange_->visit) exchange_->visit->stage = Visit::Stage::over;
  exchange_ = std::make_unique<Exchange>(spool_space_);
  step_ = goes_on ? Step::reading_head : Step::closing;
  last_progress_ = monotonic_now();
}

void Connection::answer(Answer answer) {
  const auto& relay = exchange_->relay;
  if (relay && (relay->state() == Relay::State::in_response || relay->state() == Relay::State::tunnel))
    return end_exchange(false);
  // A page of another site that has the token may read berth's errors too.
  if (router_.settings().token) answer.headers += "Access-Control-Allow-Origin: *\r\n";
  const bool keeps_alive =
      !answer.ends_connection && exchange_->parser->is_done() && exchange_->head.keeps_alive;
  to_client_ += answer.text(exchange_->head.method == "HEAD", keeps_alive);
  end_exchange(keeps_alive);
}

// berth and the server must agree on where the request ends, or a second one could pass unchecked inside it.
std::optional<Answer> Connection::check_framing() const {
  const HttpHead& head = exchange_->head;
  if (!head.header("transfer-encoding").empty() && (!head.is_chunked || head.is_http_1_0))
    return bad_request({ErrorCode::invalid, "its Transfer-Encoding is not the chunked of HTTP/1.1"});
  if (head.content_length > router_.settings().max_body) return too_large(router_.settings().max_body);
  return std::nullopt;
}

void Connection::read_head() {
  Exchange& exchange = *exchange_;
  if (!std::exchange(exchange.has_begun, true)) last_progress_ = monotonic_now();
  const auto taken = exchange.parser->feed(from_client_);
  if (!taken) return answer(bad_request(taken.error()));
  from_client_.erase(0, *taken);
  if (!exchange.parser->has_head()) return;
  exchange.head = exchange.parser->head();
  auto refusal = check_access(exchange.head, router_.settings());
  if (auto unframed = check_framing()) {
    // What follows its head must never be read as another request.
    exchange.head.keeps_alive = false;
    if (!refusal) refusal = std::move(unframed);
  }
  follow(refusal ? std::move(*refusal) : router_.route(address_, exchange.head));
}

void Connection::follow(Route route) {
  Exchange& exchange = *exchange_;
  if (auto* own = std::get_if<Answer>(&route)) return answer(std::move(*own));
  const auto* destination = std::get_if<Destination>(&route);
  if (destination == nullptr) {
    step_ = Step::finding_model;
    exchange.finder.emplace(exchange.head.header("content-type"));
    // The client holds its body back until it is asked for it, and no server can do that yet.
    if (lowercase(exchange.head.header("expect")) == "100-continue")
      to_client_ += "HTTP/1.1 100 Continue\r\n\r\n";
    return exchange.head.remove_header("expect");
  }
  step_ = Step::waiting;
  exchange.visit =
      std::make_shared<Visit>(Visit{.purpose = destination->purpose, .arrived = monotonic_now()});
  exchange.visit->admit = [this](std::uint16_t port) {
    admit(port);
    proceed();
  };
  exchange.visit->turn_away = [this](const Answer& reason) {
    answer(reason);
    proceed();
  };
  destination->server->receive(exchange.visit);
}

// The next bytes of the body, as the client framed them. Empty if the request has been refused.
std::optional<std::string> Connection::take_body() {
  const auto taken = exchange_->parser->feed(from_client_);
  const Bytes limit = router_.settings().max_body;
  if (!taken || exchange_->body_bytes > limit) {
    answer(taken ? too_large(limit) : bad_request(taken.error()));
    return std::nullopt;
  }
  return std::exchange(from_client_, from_client_.substr(*taken)).erase(*taken);
}

void Connection::find_model() {
  const auto bytes = take_body();
  if (!bytes) return;
  Exchange& exchange = *exchange_;
  if (const auto kept = exchange.spool.append(*bytes); !kept)
    return answer(Answer::unavailable(to_string(kept.error().code), kept.error().message));
  if (exchange.finder->model() || exchange.parser->is_done()) follow(router_.route(exchange.finder->model()));
}

void Connection::admit(std::uint16_t port) {
  Fd socket = connect_to_loopback(port);
  if (!socket && errno == ECONNREFUSED) {
    exchange_->visit->stage = Visit::Stage::refused;
    return;
  }
  if (!socket)
    return answer(Answer::unavailable("system", system_failure("connect to the server").value().message));
  exchange_->relay.emplace(loop_, std::move(socket), exchange_->head, [this] { on_server_ready(); });
  step_ = Step::passing;
  last_progress_ = monotonic_now();
}

// A page that is left open is often sent news, such as the GPU's load. So there only the client's messages
// count.
void Connection::note_frames(FrameScanner& frames, std::string_view bytes) {
  Visit& visit = *exchange_->visit;
  const bool has_message =
      exchange_->head.asks_for_websocket() ? frames.carries_message(bytes) : !bytes.empty();
  if (has_message && (visit.purpose == Purpose::work || &frames == &exchange_->frames_from_client))
    visit.busy_until = monotonic_now() + kBusyAfterMessage;
}

void Connection::pass_request() {
  Exchange& exchange = *exchange_;
  Relay& relay = *exchange.relay;
  // A long spool is sent in parts, so that other connections get their turns.
  for (int pieces = 0; pieces < 8 && relay.send(); ++pieces) {
    if (!exchange.spool.is_empty()) {
      auto piece = exchange.spool.take();
      if (!piece) return answer(Answer::unavailable("system", piece.error().message));
      relay.body_to_send = std::move(*piece);
    } else if (!from_client_.empty() && !exchange.parser->is_done()) {
      auto piece = take_body();
      if (!piece) return;
      relay.body_to_send = std::move(*piece);
    } else if (!from_client_.empty() && relay.state() == Relay::State::tunnel) {
      note_frames(exchange.frames_from_client, from_client_);
      relay.body_to_send = std::exchange(from_client_, {});
    } else {
      break;
    }
  }
  follow_relay();
}

void Connection::follow_relay() {
  Exchange& exchange = *exchange_;
  Visit& visit = *exchange.visit;
  const Relay::State state = exchange.relay->state();
  if (state == Relay::State::done || state == Relay::State::cut)
    return end_exchange(exchange.relay->keeps_alive());
  if (state == Relay::State::tunnel && visit.stage == Visit::Stage::under_way) {
    visit.stage = Visit::Stage::open_socket;
    if (visit.purpose == Purpose::work) visit.busy_until = monotonic_now() + kBusyAfterMessage;
  }
  if (state != Relay::State::refused && state != Relay::State::dropped) return;
  visit.stage = state == Relay::State::refused ? Visit::Stage::refused : Visit::Stage::dropped;
  visit.dropped_at = monotonic_now();
  exchange.relay.reset();
  step_ = Step::waiting;
}

bool Connection::wants_input() const {
  if (step_ != Step::passing) return step_ != Step::waiting && from_client_.empty();
  const Relay& relay = *exchange_->relay;
  const bool has_more = !exchange_->parser->is_done() || relay.state() == Relay::State::tunnel;
  return has_more && from_client_.empty() && relay.has_sent_all() && exchange_->spool.is_empty();
}

void Connection::proceed() {
  for (bool has_work = true; has_work;) {
    // A client that does not read its answers gets no more of them.
    if (step_ == Step::reading_head && to_client_.empty() && !from_client_.empty()) read_head();
    if (step_ == Step::finding_model) find_model();
    if (step_ == Step::passing) pass_request();
    const Flow flow = send_from(client_->descriptor(), to_client_);
    if (flow == Flow::ended) return close();
    if (flow == Flow::moved) last_progress_ = monotonic_now();
    has_work = step_ == Step::reading_head && to_client_.empty() && !from_client_.empty();
  }
  if (step_ == Step::closing) from_client_.clear();
  if (step_ == Step::closing && to_client_.empty()) shutdown(client_->descriptor(), SHUT_WR);
  client_->wait_for(wants_input(), !to_client_.empty(), true);
  if (exchange_->relay) exchange_->relay->wait_for_server(to_client_.empty());
}

void Connection::on_client_ready() {
  const int socket = client_->descriptor();
  if (!wants_input()) return has_peer_closed(socket) ? close() : proceed();
  const Flow flow = receive_into(socket, from_client_);
  if (flow == Flow::ended) return close();
  if (flow == Flow::moved && (step_ == Step::finding_model || step_ == Step::passing))
    last_progress_ = monotonic_now();
  proceed();
}

void Connection::on_server_ready() {
  Relay& relay = *exchange_->relay;
  // A wait for the client begins only now.
  if (to_client_.empty()) last_progress_ = monotonic_now();
  const size_t tunnelled = relay.receive(to_client_);
  note_frames(exchange_->frames_from_server,
              std::string_view(to_client_).substr(to_client_.size() - tunnelled));
  follow_relay();
  proceed();
}

void Connection::check_patience(Time now) {
  if (is_closed() || now < last_progress_ + kClientPatience) return;
  const bool is_tunnel = exchange_->relay && exchange_->relay->state() == Relay::State::tunnel;
  if (!to_client_.empty() || (wants_input() && !is_tunnel)) close();
}

}  // namespace berth
