#pragma once

#include <vector>

#include "base/units.hpp"

namespace berth::replay {

/// What `--cards` and `--card-size` ask for.
class CardChoice {
 public:
  /// `4`, `3,4,6`, or `+2` and `-1` for more and fewer than there are.
  [[nodiscard]] Result<> add_counts(std::string_view list);
  [[nodiscard]] Result<> add_size(std::string_view text);
  [[nodiscard]] bool has_sizes() const { return !sizes_.empty(); }

  /// The capacities of each set of cards to try. `own` are the machine's, where it is its history that is
  /// replayed.
  [[nodiscard]] Result<std::vector<std::vector<Bytes>>> resolve(const std::vector<Bytes>& own) const;

  static constexpr Bytes kDefaultSize = 24 * kGiB;

 private:
  struct Count {
    std::int64_t number = 0;
    bool is_relative = false;
  };

  std::vector<Count> counts_;
  std::vector<Bytes> sizes_;
};

}  // namespace berth::replay
