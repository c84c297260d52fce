#include "programs/web/dashboard.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "programs/web/metrics.hpp"
#include "programs/web/page.hpp"
#include "protocol/fields.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

constexpr auto kRetryWithoutBroker = 5s;

HttpResponse json_response(unsigned status, std::string json) {
  return {status, "application/json", shared_text(std::move(json) + '\n')};
}

HttpResponse come_back_later(Error error) {
  // It would quote the config, which may hold a secret.
  if (error.code == ErrorCode::invalid)
    error.message = "the broker refuses to answer; run `berth doctor` on its host";
  if (error.retry_after <= 0s) error.retry_after = kRetryWithoutBroker;
  HttpResponse response = json_response(503, to_json(error));
  response.headers = {
      {"Retry-After", std::to_string(std::chrono::ceil<std::chrono::seconds>(error.retry_after).count())}};
  return response;
}

HttpResponse status_response(Result<BrokerMessage> answer) {
  const auto reply = reply_as<StatusReply>(std::move(answer));
  return reply ? json_response(200, to_json(reply->status)) : come_back_later(reply.error());
}

// With no broker nobody watches the desktop, so the answer is no.
HttpResponse gate_response(Result<BrokerMessage> answer) {
  const auto reply = reply_as<GateReply>(std::move(answer));
  if (!reply) return come_back_later(reply.error());
  const GateReport& gate = reply->gate;
  if (!gate.in_use) return json_response(200, to_json(gate));
  const std::chrono::seconds retry(std::max<std::int64_t>(gate.retry_after_s.value_or(0), 1));
  return come_back_later({ErrorCode::gpu_in_use,
                          formatted("refused at admission: {}; retry in {}s", gate.message, retry.count()),
                          Stage::admission, retry});
}

// Always 200, so that Prometheus can tell a broker that is down from a `berth web` that is.
HttpResponse metrics_response(Result<BrokerMessage> answer) {
  return {200, "text/plain; version=0.0.4; charset=utf-8",
          shared_text(metrics_text(reply_as<StatusReply>(std::move(answer))))};
}

std::string content_type_of(std::string_view name) {
  if (name.ends_with(".html")) return "text/html; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  return name.ends_with(".js") ? "text/javascript; charset=utf-8" : "image/svg+xml";
}

HttpResponse file_response(std::string_view path) {
  for (const PageFile& file : page_files()) {
    if (formatted("/{}", file.name) == (path == "/" ? "/index.html" : path))
      return {200, content_type_of(file.name), shared_text(std::string(file.content))};
  }
  return text_response(404, quote(path) + " is not here. There are /, /v1/status, /v1/gate and /metrics.");
}

// A phone shows plain text as if its screen were a desktop's. This page needs no other file, since a visitor
// who is refused it would be refused those too.
HttpResponse legible_for(const HttpRequest& request, HttpResponse response) {
  if (!request.accepts_html || response.status < 400) return response;
  std::string text = *response.body;
  replace_all(text, "&", "&amp;");
  replace_all(text, "<", "&lt;");
  response.content_type = content_type_of(".html");
  response.body = shared_text(formatted(R"(<!DOCTYPE html>
<html lang="en">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>berth</title>
<h1>berth</h1>
<p>{}</p>
</html>
)",
                                        text));
  return response;
}

}  // namespace

Dashboard::Dashboard(EventLoop& loop, Fd listener, const Address& address, Access access)
    : access_(std::move(access)),
      // A browser has one jar of cookies for all of a host's ports.
      cookie_name_(formatted("berth_token_{}", address.port)),
      server_(loop, std::move(listener), cookie_name_,
              [this](HttpServer::ExchangeId id, const HttpRequest& request) { route(id, request); }),
      own_queue_(loop, server_),
      live_(loop, server_, own_queue_),
      status_(loop, server_, GetStatus{}, status_response),
      gate_(loop, server_, GetGate{}, gate_response),
      metrics_(loop, server_, kStatusForMetrics, metrics_response) {}

void Dashboard::route(HttpServer::ExchangeId id, const HttpRequest& request) {
  if (auto answer = access_.intercept(request, cookie_name_))
    return server_.respond(id, legible_for(request, std::move(*answer)));
  if (request.path == "/v1/live") return live_.serve(id, request);
  if (request.path == "/v1/jobs") return own_queue_.serve(id, request);
  if (request.path == "/v1/status") return status_.serve(id);
  if (request.path == "/v1/gate") return gate_.serve(id);
  if (request.path == "/metrics") return metrics_.serve(id);
  server_.respond(id, legible_for(request, file_response(request.path)));
}

void Dashboard::advance(Time now) {
  live_.advance(now);
  for (Relay* relay : {&status_, &gate_, &metrics_}) relay->advance(now);
  server_.advance(now);
}

Time Dashboard::next_deadline(Time now) const {
  return std::min({server_.next_deadline(now), live_.next_deadline(), status_.next_deadline(),
                   gate_.next_deadline(), metrics_.next_deadline()});
}

}  // namespace berth
