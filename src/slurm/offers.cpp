#include "slurm/offers.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "base/text.hpp"

namespace berth::slurm {
namespace {

// Slurm can be told of a shard for each MiB. This keeps every product of shards and bytes in 64 bits.
constexpr std::uint64_t kMaxCount = 1U << 22U;

struct Resource {
  std::string name;
  std::string type;
  std::uint32_t count = 0;
};

std::optional<std::uint32_t> parse_count(std::string_view text) {
  const unsigned shift = text.ends_with('K') ? 10 : text.ends_with('M') ? 20 : 0;
  const auto count = to_integer<std::uint32_t>(text.substr(0, text.size() - (shift == 0 ? 0 : 1)));
  if (!count || std::uint64_t{*count} << shift > kMaxCount) return std::nullopt;
  return *count << shift;
}

// As in "gpu:a100:4(S:0,1),shard:a100:160".
std::vector<Resource> parse_resources(std::string_view text) {
  std::string plain;
  int depth = 0;
  for (const char letter : text) {
    depth += letter == '(' ? 1 : 0;
    if (depth == 0) plain += letter;
    depth -= letter == ')' ? 1 : 0;
  }
  std::vector<Resource> resources;
  for (const std::string_view item : split(plain, ',')) {
    const auto parts = split(item, ':');
    const auto count = parts.size() < 2 ? std::nullopt : parse_count(parts.back());
    if (count > 0)
      resources.push_back({std::string(parts[0]), printable(parts.size() > 2 ? parts[1] : ""), *count});
  }
  return resources;
}

std::optional<Bytes> declared_size(std::string_view type, std::string_view features) {
  const std::string start = formatted("berth_{}_", type);
  for (const std::string_view feature : split(features, ',')) {
    if (!feature.starts_with(start) || !feature.ends_with('M')) continue;
    const auto mib =
        to_integer<std::uint32_t>(feature.substr(start.size(), feature.size() - start.size() - 1));
    if (mib > 0 && *mib <= kMaxCount) return *mib * kMiB;
  }
  // Types often hold it, as in a100-sxm4-80gb or 1g.10gb.
  const std::string lower = lowercase(type);
  const size_t unit = lower.rfind("gb");
  if (unit == std::string::npos || unit == 0) return std::nullopt;
  const size_t digits = lower.find_last_not_of("0123456789", unit - 1) + 1;
  const auto gib = to_integer<std::uint32_t>(lower.substr(digits, unit - digits));
  return gib > 0 && *gib <= 1024 ? std::optional(*gib * kGiB) : std::nullopt;
}

void add_offers(std::vector<Offer>& offers, const Offer& node, std::string_view gres,
                std::string_view features) {
  const std::vector<Resource> resources = parse_resources(gres);
  const auto total = [&](std::string_view name, const std::optional<std::string>& type) {
    std::uint32_t sum = 0;
    for (const Resource& resource : resources)
      sum += resource.name == name && type.value_or(resource.type) == resource.type ? resource.count : 0;
    return sum;
  };
  for (const Resource& resource : resources) {
    if (resource.name != "gpu") continue;
    Offer& offer = offers.emplace_back(node);
    offer.type = resource.type;
    offer.cards = total("gpu", resource.type);
    offer.shards_have_type = !resource.type.empty() && total("shard", resource.type) > 0;
    // Shards with no type are spread evenly over all the cards.
    offer.shards_per_card = offer.shards_have_type ? total("shard", resource.type) / offer.cards
                                                   : total("shard", "") / total("gpu", std::nullopt);
    offer.card_bytes = declared_size(resource.type, features);
  }
}

// A star means that it does not respond.
bool takes_jobs(std::string_view state) {
  return !state.ends_with('*') &&
         std::ranges::any_of(std::array{"idle", "mixed", "allocated", "completing", "planned"},
                             [&](std::string_view name) { return state.starts_with(name); });
}

std::optional<Bytes> size_of(const Offer& offer) {
  if (offer.card_bytes || offer.shards_per_card == 0) return offer.card_bytes;
  return offer.shards_per_card * kDefaultShardBytes;
}

bool holds(const Offer& offer, const Need& need) {
  const bool is_fixed = need.size.unit == Size::Unit::bytes && !need.may_change;
  return offer.cards >= need.gpus && (!is_fixed || need.size.amount <= size_of(offer).value_or(kMaxBytes));
}

Gres shards_of(const Offer& offer, Size size) {
  return Gres{"shard", 0, offer.shards_per_card, size_of(offer).value_or(0)}.resized(size);
}

const Offer& most_common(const std::vector<Offer>& offers) {
  std::map<std::string, std::uint64_t> cards;
  for (const Offer& offer : offers) cards[offer.type] += offer.cards;
  return *std::ranges::max_element(offers, {}, [&](const Offer& offer) { return cards[offer.type]; });
}

// With no type the job can go to any card, so the count must be right for each one that Slurm could choose.
Gres choose_shards(const std::vector<Offer>& sharded, const std::vector<Offer>& fitting, const Need& need) {
  Gres widest;
  for (const Offer& offer : fitting) {
    if (const Gres gres = shards_of(offer, need.size); gres.count > widest.count) widest = gres;
  }
  const bool suits_all = std::ranges::all_of(sharded, [&](const Offer& offer) {
    if (need.may_change)
      return offer.shards_per_card == widest.shards_per_card && size_of(offer) == widest.card_bytes;
    return holds(offer, need) == (offer.shards_per_card >= widest.count);
  });
  if (suits_all) return widest;
  const Offer& chosen =
      need.may_change ? *std::ranges::max_element(fitting, {}, size_of) : most_common(fitting);
  if (!chosen.shards_have_type) return widest;
  Gres gres = shards_of(chosen, need.size);
  gres.name += ":" + chosen.type;
  return gres;
}

Failure nothing_holds(const std::vector<Offer>& offers, const Need& need) {
  const std::uint32_t most_cards = std::ranges::max(offers, {}, &Offer::cards).cards;
  if (need.gpus > most_cards) {
    return fail(ErrorCode::never_fits,
                "{} GPUs were asked for, but no node in the partition has more than {} of a type; ask for "
                "fewer, or choose another with --partition",
                need.gpus, most_cards);
  }
  const Offer largest = std::ranges::max(offers, {}, [&](const Offer& offer) {
    return offer.cards >= need.gpus ? size_of(offer) : std::nullopt;
  });
  return fail(ErrorCode::never_fits,
              "{} was asked for, but the largest card in the partition holds {}{}; ask for less, or {}",
              format_size(need.size), format_bytes(size_of(largest).value_or(0)),
              largest.card_bytes ? "" : formatted(" if each of its {} shards is 1G", largest.shards_per_card),
              largest.card_bytes ? "choose another with --partition" : "give its true size with --card-size");
}

}  // namespace

std::string card_feature(std::string_view type, Bytes capacity) {
  return formatted("berth_{}_{}M", type, capacity / kMiB);
}

std::vector<std::string> sinfo_for_offers() {
  return {"sinfo", "--noheader", "--all", "--Node",
          "--Format=Partition:|,NodeList:|,StateLong:|,Gres:|,Features:|"};
}

Result<std::vector<Offer>> parse_offers(std::string_view sinfo, std::string_view partitions) {
  std::vector<Offer> offers;
  std::vector<std::string> known;
  std::vector<std::string> with_gpus;
  const auto wanted = split(partitions, ',');
  for (const std::string_view line : split(sinfo, '\n')) {
    const auto cells = split(line, '|');
    if (cells.size() < 5) continue;
    const bool is_default = cells[0].ends_with('*');
    const std::string name = printable(cells[0].substr(0, cells[0].size() - (is_default ? 1 : 0)));

    std::vector<Offer> found;
    add_offers(found, {printable(cells[1]), takes_jobs(cells[2])}, cells[3], cells[4]);
    if (std::ranges::count(known, name) == 0) known.push_back(name);
    if (!found.empty() && std::ranges::count(with_gpus, name) == 0) with_gpus.push_back(name);
    if (partitions.empty() ? is_default : std::ranges::count(wanted, name) > 0)
      offers.insert(offers.end(), found.begin(), found.end());
  }
  std::ranges::sort(with_gpus);
  const std::string remedy = with_gpus.empty()
                                 ? "no partition has GPUs that Slurm knows of: see `berth slurm gres`"
                                 : "use --partition with one of: " + join(with_gpus, ", ");
  for (const std::string_view name : wanted) {
    if (!partitions.empty() && std::ranges::count(known, name) == 0)
      return fail(ErrorCode::invalid, "there is no partition {}; {}", quote(name), remedy);
  }
  if (!offers.empty()) return offers;
  return fail(ErrorCode::no_device, "the {} has no GPUs; {}",
              partitions.empty() ? "default partition" : "partition " + quote(partitions), remedy);
}

Gres Gres::resized(Size size) const {
  if (shards_per_card == 0) return *this;
  // In MiB, so that the product cannot overflow.
  const bool is_share = size.unit == Size::Unit::share;
  const std::uint64_t whole = is_share ? kWholeShare : std::max<Bytes>(card_bytes / kMiB, 1);
  const std::uint64_t part = std::min(is_share ? size.amount : (size.amount + kMiB - 1) / kMiB, whole);
  Gres gres = *this;
  gres.count =
      static_cast<std::uint32_t>(std::max<std::uint64_t>((part * shards_per_card + whole - 1) / whole, 1));
  return gres;
}

Result<Gres> choose_gres(const std::vector<Offer>& offers, const Need& need) {
  const auto those = [](std::vector<Offer> among, const auto& test) {
    std::erase_if(among, [&](const Offer& offer) { return !test(offer); });
    return among;
  };
  const auto has_shards = [](const Offer& offer) { return offer.shards_per_card > 0; };
  const std::vector<Offer> fitting = those(offers, [&](const Offer& offer) { return holds(offer, need); });
  if (fitting.empty()) return nothing_holds(offers, need);
  const bool wants_whole = need.gpus > 1 || need.exclusive || (need.size == Size() && !need.may_change);
  if (!wants_whole && std::ranges::any_of(fitting, has_shards))
    return choose_shards(those(offers, has_shards), those(fitting, has_shards), need);

  const bool any_will_do = std::ranges::all_of(
      offers, [&](const Offer& offer) { return offer.cards < need.gpus || holds(offer, need); });
  const std::string& type = most_common(fitting).type;
  return Gres{any_will_do || type.empty() ? "gpu" : "gpu:" + type, need.gpus};
}

}  // namespace berth::slurm
