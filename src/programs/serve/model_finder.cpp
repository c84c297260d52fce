#include "programs/serve/model_finder.hpp"

#include "base/text.hpp"
#include "codec/source.hpp"

namespace berth {
namespace {

constexpr size_t kNowhere = std::string_view::npos;
// In JSON, one byte can take six.
constexpr size_t kMaxEscapedModelBytes = 6 * kMaxModelBytes;
// The headers of a form's part and a model's name fit into this.
constexpr size_t kMaxPartStartBytes = 4096;

// The value of a parameter in a header like `form-data; name="model"`.
std::optional<std::string_view> header_parameter(std::string_view value, std::string_view name) {
  for (const std::string_view parameter : split(value, ';')) {
    const size_t equals = parameter.find('=');
    if (equals == kNowhere || lowercase(trim(parameter.substr(0, equals))) != name) continue;
    const std::string_view text = trim(parameter.substr(equals + 1));
    const bool is_quoted = text.size() >= 2 && text.starts_with('"') && text.ends_with('"');
    return is_quoted ? text.substr(1, text.size() - 2) : text;
  }
  return std::nullopt;
}

bool is_model_part(std::string_view headers) {
  for (const std::string_view line : split(headers, '\n')) {
    if (lowercase(line).starts_with("content-disposition:")) return header_parameter(line, "name") == "model";
  }
  return false;
}

}  // namespace

std::optional<std::string> JsonModelFinder::end_string() {
  is_in_string_ = false;
  if (depth_ != 1) return std::nullopt;
  if (!is_at_value_) key_is_model_ = string_start_ == "model";
  if (!is_at_value_ || !key_is_model_) return std::nullopt;
  if (string_start_.find('\\') == kNowhere) return string_start_;
  const auto object = Source::parse(R"({"model":")" + string_start_ + "\"}", Format::json);
  const auto value = object ? object->member("model") : std::nullopt;
  return value ? value->text() : string_start_;
}

std::optional<std::string> JsonModelFinder::feed(std::string_view piece) {
  for (const char letter : piece) {
    if (is_in_string_ && letter == '"' && !is_escaped_) {
      if (auto model = end_string()) return model;
    } else if (is_in_string_) {
      is_escaped_ = letter == '\\' && !is_escaped_;
      if (depth_ == 1 && string_start_.size() <= kMaxEscapedModelBytes) string_start_ += letter;
    } else if (letter == '"') {
      is_in_string_ = true;
      string_start_.clear();
    } else if (letter == '{' || letter == '[') {
      ++depth_;
    } else if (letter == '}' || letter == ']') {
      --depth_;
    } else if (depth_ == 1 && (letter == ':' || letter == ',')) {
      is_at_value_ = letter == ':';
    }
  }
  return std::nullopt;
}

std::optional<std::string> FormModelFinder::feed(std::string_view piece) {
  unread_.append(piece);
  size_t start = unread_.find(delimiter_);
  for (; start != kNowhere; start = unread_.find(delimiter_, start + 1)) {
    const std::string_view part =
        std::string_view(unread_).substr(start + delimiter_.size(), kMaxPartStartBytes);
    const size_t value_end = part.find(delimiter_);
    if (value_end == kNowhere && part.size() < kMaxPartStartBytes) break;
    const size_t headers_end = part.find("\r\n\r\n");
    if (value_end != kNowhere && headers_end < value_end && is_model_part(part.substr(0, headers_end)))
      return std::string(trim(part.substr(headers_end, value_end - headers_end)));
  }
  // The end of the text may be the start of a delimiter.
  unread_.erase(0, start != kNowhere ? start : unread_.size() - std::min(unread_.size(), delimiter_.size()));
  return std::nullopt;
}

ModelFinder::ModelFinder(std::string_view content_type) {
  const auto boundary = header_parameter(content_type, "boundary");
  if (boundary && lowercase(content_type).starts_with("multipart/")) finder_ = FormModelFinder(*boundary);
}

void ModelFinder::feed(std::string_view piece) {
  if (!model_) model_ = std::visit([&](auto& finder) { return finder.feed(piece); }, finder_);
}

std::optional<std::string> model_in_query(std::string_view target) {
  constexpr std::string_view kKey = "model=";
  const size_t mark = target.find('?');
  if (mark == kNowhere) return std::nullopt;
  for (const std::string_view pair : split(target.substr(mark + 1), '&')) {
    if (pair.starts_with(kKey)) return without_percent_escapes(pair.substr(kKey.size()));
  }
  return std::nullopt;
}

std::string without_percent_escapes(std::string_view text) {
  std::string plain;
  while (!text.empty()) {
    const auto byte =
        text.size() >= 3 && text[0] == '%' ? to_integer<unsigned char>(text.substr(1, 2), 16) : std::nullopt;
    plain += byte ? static_cast<char>(*byte) : text[0];
    text.remove_prefix(byte ? 3 : 1);
  }
  return plain;
}

}  // namespace berth
