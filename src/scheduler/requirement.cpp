#include "scheduler/requirement.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace berth {
namespace {

Failure bad_requirement(std::string_view text, std::string_view cause) {
  return fail(ErrorCode::invalid,
              "{} is not a requirement: {}; write it like vendor=nvidia, model=A100, cc=8.0 or label=fast",
              quote(text), cause);
}

// At the edges of words, so that A10 is not an A100.
bool names_model(std::string_view model, std::string_view wanted) {
  const auto is_edge = [&](size_t at) { return at >= model.size() || model[at] == ' ' || model[at] == '-'; };
  for (size_t at = model.find(wanted); at != std::string_view::npos; at = model.find(wanted, at + 1)) {
    if (is_edge(at - 1) && is_edge(at + wanted.size())) return true;
  }
  return false;
}

}  // namespace

Result<Requirement> Requirement::parse(std::string_view text) {
  const std::string lower = lowercase(text);
  const size_t equals = lower.find('=');
  std::string_view key =
      equals == std::string::npos ? "label" : trim(std::string_view(lower).substr(0, equals));
  const std::string value(trim(std::string_view(lower).substr(equals + 1)));
  if (value.empty()) return bad_requirement(text, "it has no value");
  if (value.find_first_of("<>") != std::string::npos)
    return bad_requirement(text, "only a least compute capability can be asked for");
  if (key == "vendor") return Requirement(Kind::vendor, value);
  if (key == "model") return Requirement(Kind::model, value);
  if (key == "label") return Requirement(Kind::label, value);
  if (key.ends_with('>')) key = trim(key.substr(0, key.size() - 1));
  if (key != "cc" && key != "compute" && key != "compute_capability")
    return bad_requirement(text, formatted("{} is not a key", quote(key)));
  const auto parts = split(value, '.');
  const auto major = to_integer<std::uint32_t>(parts[0]);
  const auto minor = parts.size() == 1 ? 0 : to_integer<std::uint32_t>(parts[1]);
  if (!major || !minor || parts.size() > 2 || *major >= 30)
    return bad_requirement(text, "a compute capability looks like 8.6");
  return Requirement(Kind::compute_capability, "", {*major, *minor});
}

bool Requirement::is_met_by(const Capabilities& device) const {
  switch (kind_) {
    case Kind::vendor: return lowercase(device.vendor) == word_;
    case Kind::model: return names_model(lowercase(device.model), word_);
    case Kind::compute_capability: return device.compute_capability >= least_;
    case Kind::label: break;
  }
  return std::ranges::any_of(device.labels,
                             [&](const std::string& label) { return lowercase(label) == word_; });
}

}  // namespace berth
