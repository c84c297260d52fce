#pragma once

#include <optional>
#include <vector>

#include "base/units.hpp"

namespace berth::slurm {

/// Where a site says nothing of its cards' size, and in `berth slurm gres` unless it is told otherwise.
constexpr Bytes kDefaultShardBytes = kGiB;

/// The cards of one type on one node.
struct Offer {
  std::string node;
  /// New jobs can go there now.
  bool node_is_up = false;
  /// Empty if the site gave them none.
  std::string type;
  std::uint32_t cards = 0;
  std::uint32_t shards_per_card = 0;
  bool shards_have_type = false;
  /// Slurm does not know it; see card_feature().
  std::optional<Bytes> card_bytes;
};

/// The node feature that tells the capacity of a type of card.
[[nodiscard]] std::string card_feature(std::string_view type, Bytes capacity);

/// The options of `sinfo` whose output parse_offers() reads.
[[nodiscard]] std::vector<std::string> sinfo_for_offers();
/// `partitions` is a list with commas; empty for the default one.
[[nodiscard]] Result<std::vector<Offer>> parse_offers(std::string_view sinfo, std::string_view partitions);

/// What a job wants, in berth's terms.
struct Need {
  Size size;
  std::uint32_t gpus = 1;
  bool exclusive = false;
  /// `--vram auto`. Slurm cannot turn a job's GPUs into shards, so a whole card is then all of its shards.
  bool may_change = false;
};

/// The same in Slurm's.
struct Gres {
  /// `shard` or `gpu`, with a type if only some cards will do.
  std::string name;
  std::uint32_t count = 0;
  /// Both zero for whole GPUs.
  std::uint32_t shards_per_card = 0;
  Bytes card_bytes = 0;

  /// For another size on the same cards: at most all of one.
  [[nodiscard]] Gres resized(Size size) const;
  /// As `--gres` takes it.
  [[nodiscard]] std::string text() const { return formatted("{}:{}", name, count); }
};

/// Shards where the offers have some that will do, else whole GPUs.
[[nodiscard]] Result<Gres> choose_gres(const std::vector<Offer>& offers, const Need& need);

}  // namespace berth::slurm
