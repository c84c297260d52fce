#include "programs/web/http_server.hpp"

#include <fcntl.h>
#include <microhttpd.h>
#include <sys/socket.h>

#include <array>
#include <deque>
#include <stdexcept>

#include "os/clock.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

// The request line and the headers must fit in this, with the library's notes on them.
constexpr size_t kConnectionMemoryBytes = 32U << 10U;
// In all, so that a byte now and then does not keep a connection.
constexpr Duration kTimeToAsk = 10s;
constexpr Duration kTimeToAnswer = 60s;
constexpr size_t kMaxUnsentTexts = 32;
constexpr size_t kBlockBytes = 32U << 10U;

constexpr auto kHeadersForAll = std::to_array<std::pair<const char*, const char*>>({
    {"Content-Security-Policy",
     "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
     "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"},
    {"Cross-Origin-Resource-Policy", "same-origin"},
    {"X-Content-Type-Options", "nosniff"},
    {"Referrer-Policy", "no-referrer"},
    {"Cache-Control", "no-store"},
    {"Connection", "close"},
});

std::optional<std::string> value_of(MHD_Connection* connection, MHD_ValueKind kind, const char* name) {
  const char* value = MHD_lookup_connection_value(connection, kind, name);
  return value == nullptr ? std::nullopt : std::optional<std::string>(value);
}

int socket_of(MHD_Connection* connection) {
  return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

std::optional<HttpResponse> refusal_to_read(MHD_Connection* connection, std::string_view method) {
  if (method != "GET" && method != "HEAD") {
    HttpResponse refused = text_response(405, "The dashboard is read-only: use GET.");
    refused.headers = {{"Allow", "GET, HEAD"}};
    return refused;
  }
  if (value_of(connection, MHD_HEADER_KIND, "Content-Length").value_or("0") != "0" ||
      value_of(connection, MHD_HEADER_KIND, "Transfer-Encoding"))
    return text_response(413, "No request here takes a body: leave it out.");
  return std::nullopt;
}

}  // namespace

struct HttpServer::Exchange {
  ExchangeId id = 0;
  MHD_Connection* connection = nullptr;
  Time deadline;
  bool has_asked = false;
  bool is_suspended = false;
  bool is_dropped = false;
  bool is_stream = false;
  std::optional<HttpResponse> response;
  /// The body that is left: all of these, less `sent` bytes of the first.
  std::deque<SharedText> unsent;
  size_t sent = 0;

  void suspend() {
    if (!std::exchange(is_suspended, true)) MHD_suspend_connection(connection);
  }
  void resume() {
    if (std::exchange(is_suspended, false)) MHD_resume_connection(connection);
  }
  /// The library then finds the socket ended, and closes it.
  void drop() {
    shutdown(socket_of(connection), SHUT_RDWR);
    is_dropped = true;
    deadline = kNever;
    resume();
  }
};

// Nothing may be thrown through the library.
struct HttpServer::Callbacks {
  static void on_connection(void* self, MHD_Connection* connection, void** context,
                            MHD_ConnectionNotificationCode code) noexcept {
    HttpServer& server = *static_cast<HttpServer*>(self);
    if (code == MHD_CONNECTION_NOTIFY_CLOSED) {
      // The key is copied, since it lies inside what is erased.
      const ExchangeId id = static_cast<Exchange*>(*context)->id;
      server.exchanges_.erase(id);
      server.has_closed_one_ = true;
      return;
    }
    server.make_room();
    const ExchangeId id = server.next_id_++;
    server.exchanges_[id] =
        std::make_unique<Exchange>(Exchange{id, connection, monotonic_now() + kTimeToAsk});
    *context = server.exchanges_[id].get();
  }

  // Called once the headers are in, and again after each resume().
  static MHD_Result on_request(void* self, MHD_Connection* connection, const char* path, const char* method,
                               const char* /*version*/, const char* /*body*/, size_t* /*body_size*/,
                               void** /*context*/) noexcept {
    HttpServer& server = *static_cast<HttpServer*>(self);
    Exchange& exchange = *static_cast<Exchange*>(
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context);
    if (exchange.is_dropped) return MHD_NO;
    if (!std::exchange(exchange.has_asked, true)) {
      exchange.deadline = monotonic_now() + kTimeToAnswer;
      if (auto refused = refusal_to_read(connection, method)) {
        server.respond(exchange.id, std::move(*refused));
      } else {
        server.handler_(
            exchange.id,
            {path, value_of(connection, MHD_HEADER_KIND, "Host").value_or(""),
             value_of(connection, MHD_HEADER_KIND, "Authorization").value_or(""),
             value_of(connection, MHD_COOKIE_KIND, server.cookie_name_.c_str()).value_or(""),
             value_of(connection, MHD_GET_ARGUMENT_KIND, "token"),
             value_of(connection, MHD_GET_ARGUMENT_KIND, "span"),
             value_of(connection, MHD_GET_ARGUMENT_KIND, "jobs"),
             value_of(connection, MHD_GET_ARGUMENT_KIND, "log"), visitor_at(socket_of(connection)),
             value_of(connection, MHD_HEADER_KIND, "X-Forwarded-For").value_or(""),
             value_of(connection, MHD_HEADER_KIND, "Accept").value_or("").starts_with("text/html")});
      }
    }
    if (exchange.response) return queue_response(exchange);
    exchange.suspend();
    return MHD_YES;
  }

  static MHD_Result queue_response(Exchange& exchange) {
    const HttpResponse& ours = *exchange.response;
    MHD_Response* theirs =
        MHD_create_response_from_callback(exchange.is_stream ? MHD_SIZE_UNKNOWN : ours.body->size(),
                                          kBlockBytes, read_body, &exchange, nullptr);
    if (theirs == nullptr) return MHD_NO;
    MHD_add_response_header(theirs, "Content-Type", ours.content_type.c_str());
    for (const auto& [name, value] : kHeadersForAll) MHD_add_response_header(theirs, name, value);
    for (const auto& [name, value] : ours.headers)
      MHD_add_response_header(theirs, name.c_str(), value.c_str());
    const MHD_Result queued = MHD_queue_response(exchange.connection, ours.status, theirs);
    MHD_destroy_response(theirs);
    return queued;
  }

  static ssize_t read_body(void* context, std::uint64_t /*position*/, char* block, size_t room) noexcept {
    Exchange& exchange = *static_cast<Exchange*>(context);
    if (exchange.is_dropped) return MHD_CONTENT_READER_END_WITH_ERROR;
    if (exchange.unsent.empty()) {
      exchange.suspend();
      return 0;
    }
    const size_t count = exchange.unsent.front()->copy(block, room, exchange.sent);
    exchange.sent += count;
    if (exchange.sent == exchange.unsent.front()->size()) {
      exchange.unsent.pop_front();
      exchange.sent = 0;
    }
    return static_cast<ssize_t>(count);
  }
};

HttpServer::HttpServer(EventLoop& loop, Fd listener, std::string cookie_name, Handler handler)
    : cookie_name_(std::move(cookie_name)), handler_(std::move(handler)) {
  daemon_ = MHD_start_daemon(MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME, 0, nullptr, nullptr,
                             Callbacks::on_request, this, MHD_OPTION_LISTEN_SOCKET, listener.release(),  //
                             MHD_OPTION_NOTIFY_CONNECTION, Callbacks::on_connection, this,               //
                             MHD_OPTION_CONNECTION_LIMIT, static_cast<unsigned>(kMaxConnections),        //
                             MHD_OPTION_CONNECTION_MEMORY_LIMIT, kConnectionMemoryBytes,                 //
                             MHD_OPTION_END);
  if (daemon_ == nullptr) throw std::runtime_error("cannot start the HTTP server: " + errno_text(errno));
  const int ready = MHD_get_daemon_info(daemon_, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
  // It only has to end the loop's wait: advance() does the work.
  watch_.emplace(loop, Fd(fcntl(ready, F_DUPFD_CLOEXEC, 0)), [] {});
}

HttpServer::~HttpServer() {
  for (const auto& [id, exchange] : exchanges_) exchange->drop();
  MHD_stop_daemon(daemon_);
}

HttpServer::Exchange* HttpServer::find(ExchangeId id) {
  const auto found = exchanges_.find(id);
  return found == exchanges_.end() || found->second->is_dropped ? nullptr : found->second.get();
}

// Connections that say nothing must not shut out those that would.
void HttpServer::make_room() {
  if (exchanges_.size() + 1 < kMaxConnections) return;
  for (const auto& [id, exchange] : exchanges_) {
    if (!exchange->has_asked && !exchange->is_dropped) return exchange->drop();
  }
}

void HttpServer::respond(ExchangeId id, HttpResponse response) {
  Exchange* exchange = find(id);
  if (exchange == nullptr) return;
  exchange->unsent = {response.body};
  exchange->response = std::move(response);
  exchange->resume();
}

void HttpServer::open_stream(ExchangeId id) {
  Exchange* exchange = find(id);
  if (exchange == nullptr) return;
  exchange->is_stream = true;
  exchange->deadline = kNever;
  // The header keeps nginx from holding events back.
  respond(id, {200, "text/event-stream", shared_text("retry: 2000\n\n"), {{"X-Accel-Buffering", "no"}}});
}

void HttpServer::push(ExchangeId id, SharedText text) {
  Exchange* exchange = find(id);
  if (exchange == nullptr) return;
  if (exchange->unsent.size() >= kMaxUnsentTexts) return exchange->drop();
  exchange->unsent.push_back(std::move(text));
  exchange->resume();
}

void HttpServer::advance(Time now) {
  for (const auto& [id, exchange] : exchanges_) {
    if (now >= exchange->deadline) exchange->drop();
  }
  has_closed_one_ = false;
  MHD_run(daemon_);
}

Time HttpServer::next_deadline(Time now) const {
  // At its limit the library stops listening, and only a further run makes it listen again.
  if (has_closed_one_) return now;
  MHD_UNSIGNED_LONG_LONG wait_ms = 0;
  Time deadline =
      MHD_get_timeout(daemon_, &wait_ms) == MHD_YES ? now + std::chrono::milliseconds(wait_ms) : kNever;
  for (const auto& [id, exchange] : exchanges_) deadline = std::min(deadline, exchange->deadline);
  return deadline;
}

}  // namespace berth
