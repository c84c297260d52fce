#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/result.hpp"

namespace berth {

/// Major and minor.
using ComputeCapability = std::pair<std::uint32_t, std::uint32_t>;

/// What a device offers, apart from memory.
struct Capabilities {
  std::string vendor;
  std::string model;
  std::optional<ComputeCapability> compute_capability;
  std::vector<std::string> labels;
};

/// One thing that a request needs of a device.
class Requirement {
 public:
  /// `vendor=nvidia`, `model=A100` (whole words of its name), `cc=8.0` (or newer), `label=fast` or just
  /// `fast`.
  [[nodiscard]] static Result<Requirement> parse(std::string_view text);
  [[nodiscard]] bool is_met_by(const Capabilities& device) const;

 private:
  enum class Kind : std::uint8_t { vendor, model, compute_capability, label };
  Requirement(Kind kind, std::string word, ComputeCapability least = {})
      : kind_(kind), word_(std::move(word)), least_(std::move(least)) {}

  Kind kind_;
  /// In lower case.
  std::string word_;
  ComputeCapability least_;
};

}  // namespace berth
