#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "programs/web/visitor.hpp"

namespace berth {

/// All of a request that the dashboard looks at. An absent header is empty.
struct HttpRequest {
  std::string path;
  std::string host;
  std::string authorization;
  /// The value of the server's own cookie.
  std::string cookie;
  /// From the query string.
  std::optional<std::string> token;
  std::optional<std::string> span;
  std::optional<std::string> jobs;
  std::optional<std::string> log;
  Visitor visitor;
  /// X-Forwarded-For, in which a reverse proxy names its own visitor.
  std::string forwarded_for;
  /// It is a browser's request for a page to show.
  bool accepts_html = false;
};

/// One copy, however many connections it goes to.
using SharedText = std::shared_ptr<const std::string>;

[[nodiscard]] inline SharedText shared_text(std::string text) {
  return std::make_shared<const std::string>(std::move(text));
}

struct HttpResponse {
  unsigned status = 200;
  std::string content_type;
  SharedText body;
  std::vector<std::pair<std::string, std::string>> headers;
};

[[nodiscard]] inline HttpResponse text_response(unsigned status, const std::string& line) {
  return {status, "text/plain; charset=utf-8", shared_text(line + '\n')};
}

}  // namespace berth
