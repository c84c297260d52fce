#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>

namespace berth {

/// The most that a model's name may have.
constexpr size_t kMaxModelBytes = 256;

/// Looks for the key "model" of the outermost JSON object. Whether the JSON is valid is for the server to
/// say.
class JsonModelFinder {
 public:
  [[nodiscard]] std::optional<std::string> feed(std::string_view piece);

 private:
  [[nodiscard]] std::optional<std::string> end_string();

  std::int64_t depth_ = 0;
  bool is_in_string_ = false;
  bool is_escaped_ = false;
  /// These three are about the outermost object.
  bool is_at_value_ = false;
  bool key_is_model_ = false;
  std::string string_start_;
};

/// Looks for the field "model" of a multipart form.
class FormModelFinder {
 public:
  explicit FormModelFinder(std::string_view boundary) : delimiter_("\r\n--" + std::string(boundary)) {}
  [[nodiscard]] std::optional<std::string> feed(std::string_view piece);

 private:
  std::string delimiter_;
  /// What cannot be judged yet. The first delimiter of a form lacks its line break, so that is supplied.
  std::string unread_ = "\r\n";
};

/// Finds the model that a request's body names, piece by piece and in constant memory: it may well follow a
/// gigabyte of sound.
class ModelFinder {
 public:
  /// Any body but a multipart form is taken for JSON, since `curl -d` does not say what it sends.
  explicit ModelFinder(std::string_view content_type);

  void feed(std::string_view piece);
  [[nodiscard]] const std::optional<std::string>& model() const { return model_; }

 private:
  std::variant<JsonModelFinder, FormModelFinder> finder_;
  std::optional<std::string> model_;
};

/// The value of `model` in the query of a request's target, where a GET or a WebSocket has it.
[[nodiscard]] std::optional<std::string> model_in_query(std::string_view target);
/// Undoes the %XX of a URL.
[[nodiscard]] std::string without_percent_escapes(std::string_view text);

}  // namespace berth
