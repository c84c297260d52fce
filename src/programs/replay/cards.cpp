#include "programs/replay/cards.hpp"

#include "base/text.hpp"
#include "ui/options.hpp"

namespace berth::replay {
namespace {

constexpr auto kMostCards = static_cast<std::int64_t>(kMaxDevices);

}  // namespace

Result<> CardChoice::add_counts(std::string_view list) {
  for (const std::string_view part : split(list, ',')) {
    const std::string_view word = trim(part);
    const bool is_relative = word.starts_with('+') || word.starts_with('-');
    const auto number = parse_whole_number(word, is_relative ? -kMostCards : 1, kMostCards);
    if (!number) return fail(number.error());
    counts_.push_back({*number, is_relative});
  }
  return {};
}

Result<> CardChoice::add_size(std::string_view text) {
  const auto bytes = parse_bytes(text);
  if (!bytes) return fail(bytes.error());
  if (*bytes == 0) return fail(ErrorCode::invalid, "{} holds nothing; write it like 24G", quote(text));
  sizes_.push_back(*bytes);
  return {};
}

Result<std::vector<std::vector<Bytes>>> CardChoice::resolve(const std::vector<Bytes>& own) const {
  const auto there_are = static_cast<std::int64_t>(std::max(own.size(), sizes_.size()));
  std::vector<std::vector<Bytes>> sets;
  for (const Count& count : counts_.empty() ? std::vector<Count>{{0, true}} : counts_) {
    if (count.is_relative && there_are == 0)
      return fail(ErrorCode::invalid, "the number of cards is not known; give it, like --cards 4");
    const std::int64_t number = count.number + (count.is_relative ? there_are : 0);
    if (number < 1 || number > kMostCards) {
      return fail(ErrorCode::invalid, "--cards: {:+} makes {} cards; there must be from 1 to {}",
                  count.number, number, kMostCards);
    }
    std::vector<Bytes>& cards = sets.emplace_back(has_sizes() ? sizes_ : own);
    const Bytes last = cards.empty() ? kDefaultSize : cards.back();
    cards.resize(static_cast<size_t>(number), last);
  }
  return sets;
}

}  // namespace berth::replay
