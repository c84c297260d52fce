#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/result.hpp"

namespace berth {

/// The most that the first line and the headers of a request or a response may have together.
constexpr size_t kMaxHeadBytes = 32U << 10U;

/// The first line and the headers of a message.
struct HttpHead {
  /// These three are a request's.
  std::string method;
  std::string target;
  bool is_http_1_0 = false;
  /// This is a response's.
  unsigned status = 0;
  std::vector<std::pair<std::string, std::string>> headers;
  std::optional<std::uint64_t> content_length;
  bool is_chunked = false;
  /// The connection can carry another message after this one.
  bool keeps_alive = false;

  /// `name` is in lower case. The value is empty if there is no such header.
  [[nodiscard]] std::string_view header(std::string_view name) const;
  void remove_header(std::string_view name);
  /// The target without its query.
  [[nodiscard]] std::string_view path() const;
  [[nodiscard]] bool asks_for_websocket() const;
  /// A request's head as it is sent.
  [[nodiscard]] std::string request_text() const;
};

/// Follows one HTTP message to find where its head and its body end. It keeps no body, so the caller can pass
/// the very bytes on that it has fed.
class HttpParser {
 public:
  /// It is given the pieces of the body, without the framing of chunks.
  using BodySink = std::function<void(std::string_view)>;

  [[nodiscard]] static std::unique_ptr<HttpParser> for_request(BodySink sink);
  /// The response to a HEAD has no body, whatever its headers say.
  [[nodiscard]] static std::unique_ptr<HttpParser> for_response(bool answers_head);

  HttpParser() = default;
  HttpParser(const HttpParser&) = delete;
  HttpParser& operator=(const HttpParser&) = delete;
  HttpParser(HttpParser&&) = delete;
  HttpParser& operator=(HttpParser&&) = delete;
  virtual ~HttpParser() = default;

  /// Returns how many of the bytes it has taken: all of them, unless the head or the message ends before. The
  /// error is `queue_full` for a head that is too long, and else `invalid`.
  [[nodiscard]] virtual Result<size_t> feed(std::string_view bytes) = 0;
  [[nodiscard]] virtual bool has_head() const = 0;
  [[nodiscard]] virtual HttpHead head() const = 0;
  [[nodiscard]] virtual bool is_done() const = 0;
};

/// It stops at the first character that is not of base 64.
[[nodiscard]] std::string decode_base64(std::string_view text);

}  // namespace berth
