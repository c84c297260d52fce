#include "programs/serve/http_parser.hpp"

// The parser needs only Asio's buffers, and this leaves out the rest of Asio's code.
#define BOOST_ASIO_SEPARATE_COMPILATION
#include <algorithm>
#include <boost/beast/core/detail/base64.hpp>
#include <boost/beast/http/parser.hpp>
#include <limits>

#include "base/text.hpp"

namespace berth {
namespace {

namespace http = boost::beast::http;
using BeastError = boost::beast::error_code;

std::string as_string(boost::beast::string_view text) { return {text.data(), text.size()}; }

bool has_name(const std::pair<std::string, std::string>& header, std::string_view name) {
  return boost::beast::iequals(header.first, {name.data(), name.size()});
}

// A body that is handed to a sink. Beast prescribes the names.
struct PassingBody {
  using value_type = HttpParser::BodySink;

  struct reader {  // NOLINT(readability-identifier-naming)
    template <typename Header>
    reader(Header& /*header*/, value_type& body) : sink(body) {}

    static void init(const boost::optional<std::uint64_t>& /*length*/, BeastError& error) { error = {}; }
    size_t put(boost::asio::const_buffer piece, BeastError& error) const {
      error = {};
      if (sink) sink({static_cast<const char*>(piece.data()), piece.size()});
      return piece.size();
    }
    static void finish(BeastError& error) { error = {}; }

    value_type& sink;
  };
};

template <bool kIsRequest>
class BeastParser final : public HttpParser {
 public:
  BeastParser(BodySink sink, bool has_no_body) {
    parser_.header_limit(kMaxHeadBytes);
    parser_.body_limit(std::numeric_limits<std::uint64_t>::max());
    parser_.skip(has_no_body);
    parser_.get().body() = std::move(sink);
  }

  Result<size_t> feed(std::string_view bytes) override {
    const bool had_head = has_head();
    std::string_view rest = unfinished_line_.empty() ? bytes : unfinished_line_.append(bytes);
    BeastError error;
    while (!error && !rest.empty() && !is_done() && has_head() == had_head)
      rest.remove_prefix(parser_.put(boost::asio::const_buffer(rest.data(), rest.size()), error));
    const bool needs_more = error == http::error::need_more;
    const size_t taken = bytes.size() - (error ? 0 : rest.size());
    if (!had_head) head_bytes_ += taken;
    if (error == http::error::header_limit || (needs_more && rest.size() > kMaxHeadBytes) ||
        ((needs_more || !error) && head_bytes_ > kMaxHeadBytes))
      return fail(ErrorCode::queue_full, "its headers are over {} KiB", kMaxHeadBytes >> 10U);
    if (error && !needs_more) return fail(ErrorCode::invalid, "it is not valid HTTP/1 ({})", error.message());
    unfinished_line_ = needs_more ? std::string(rest) : "";
    return taken;
  }

  [[nodiscard]] bool has_head() const override { return parser_.is_header_done(); }
  [[nodiscard]] bool is_done() const override { return parser_.is_done(); }

  [[nodiscard]] HttpHead head() const override {
    const auto& message = parser_.get();
    HttpHead head{.is_chunked = parser_.chunked(), .keeps_alive = parser_.keep_alive()};
    if (const auto length = parser_.content_length()) head.content_length = *length;
    if constexpr (kIsRequest) {
      head.method = as_string(message.method_string());
      head.target = as_string(message.target());
      head.is_http_1_0 = message.version() == 10;
      for (const auto& field : message)
        head.headers.emplace_back(as_string(field.name_string()), as_string(field.value()));
    } else {
      head.status = message.result_int();
    }
    return head;
  }

 private:
  http::parser<kIsRequest, PassingBody> parser_;
  /// Beast takes a header or a chunk's size only once it has all of it.
  std::string unfinished_line_;
  size_t head_bytes_ = 0;
};

}  // namespace

std::string_view HttpHead::header(std::string_view name) const {
  const auto found = std::ranges::find_if(headers, [&](const auto& each) { return has_name(each, name); });
  return found == headers.end() ? std::string_view() : found->second;
}

void HttpHead::remove_header(std::string_view name) {
  std::erase_if(headers, [&](const auto& each) { return has_name(each, name); });
}

std::string_view HttpHead::path() const { return std::string_view(target).substr(0, target.find('?')); }

bool HttpHead::asks_for_websocket() const { return lowercase(header("upgrade")) == "websocket"; }

std::string HttpHead::request_text() const {
  std::string text = formatted("{} {} HTTP/1.{}\r\n", method, target, is_http_1_0 ? 0 : 1);
  for (const auto& [name, value] : headers) text.append(name).append(": ").append(value).append("\r\n");
  return text + "\r\n";
}

std::unique_ptr<HttpParser> HttpParser::for_request(BodySink sink) {
  return std::make_unique<BeastParser<true>>(std::move(sink), false);
}

std::unique_ptr<HttpParser> HttpParser::for_response(bool answers_head) {
  return std::make_unique<BeastParser<false>>(nullptr, answers_head);
}

std::string decode_base64(std::string_view text) {
  std::string bytes(text.size(), '\0');
  bytes.resize(boost::beast::detail::base64::decode(bytes.data(), text.data(), text.size()).first);
  return bytes;
}

}  // namespace berth
