#include "programs/serve/answer.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace berth {
namespace {

std::string_view reason_phrase(unsigned status) {
  switch (status) {
    case 200: return "OK";
    case 400: return "Bad Request";
    case 401: return "Unauthorized";
    case 403: return "Forbidden";
    case 404: return "Not Found";
    case 413: return "Content Too Large";
    case 431: return "Request Header Fields Too Large";
    case 502: return "Bad Gateway";
    default: return "Service Unavailable";
  }
}

}  // namespace

Answer Answer::error(unsigned status, std::string_view code, std::string_view message) {
  return {status, formatted(R"({{"error":{{"message":{},"type":"{}","param":null,"code":"{}"}}}})",
                            quoted_text(formatted("berth: {}", message)),
                            status >= 500 ? "server_error" : "invalid_request_error", code)};
}

Answer Answer::unavailable(std::string_view code, std::string_view message, Duration retry_after) {
  Answer answer = error(503, code, message);
  const auto seconds = std::chrono::ceil<std::chrono::seconds>(retry_after).count();
  answer.headers = formatted("Retry-After: {}\r\n", std::max<std::int64_t>(seconds, 1));
  return answer;
}

Answer Answer::healthy() { return {200, R"({"status":"ok"})"}; }

Answer Answer::about_model(const std::string& name) {
  return {200,
          formatted(R"({{"id":{},"object":"model","created":0,"owned_by":"berth"}})", quoted_text(name))};
}

Answer Answer::list_of_models(const std::vector<std::string>& names) {
  std::vector<std::string> models;
  models.reserve(names.size());
  for (const std::string& name : names) models.push_back(about_model(name).json);
  return {200, formatted(R"({{"object":"list","data":[{}]}})", join(models, ","))};
}

std::string Answer::text(bool answers_head, bool keeps_alive) const {
  return formatted(
      "HTTP/1.1 {} {}\r\nContent-Type: application/json\r\nContent-Length: {}\r\nCache-Control: no-store\r\n"
      "X-Content-Type-Options: nosniff\r\n{}Connection: {}\r\n\r\n{}",
      status, reason_phrase(status), json.size() + 1, headers, keeps_alive ? "keep-alive" : "close",
      answers_head ? "" : json + '\n');
}

}  // namespace berth
