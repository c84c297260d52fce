#include "broker/views/holders.hpp"

#include "base/text.hpp"
#include "broker/board/shadows.hpp"
#include "broker/core.hpp"

namespace berth {

std::string largest_holders(const Core& core, const Ledger& ledger, const Device* device, HoldersBy measure) {
  constexpr size_t kNamedHolders = 3;
  std::vector<std::pair<Bytes, std::string>> holders;
  for (const Ledger::Account& account : ledger.accounts()) {
    const Bytes bytes = measure == HoldersBy::use && account.use_known ? account.observed : account.charge();
    if (bytes == 0) continue;
    const bool is_starting = core.room.tickets.contains(account.lease);
    holders.emplace_back(
        bytes, formatted("{} ({}, {})", is_starting ? "a starting job" : name_of(core, account.lease),
                         format_lease_id(account.lease), format_bytes(bytes)));
  }
  Bytes unnamed = ledger.foreign();
  for (const ForeignHolder& holder : device == nullptr ? std::vector<ForeignHolder>() : device->foreign) {
    const Bytes bytes = std::min(holder.bytes.value_or(0), unnamed);
    if (bytes == 0) continue;
    unnamed -= bytes;
    holders.emplace_back(bytes, formatted("foreign {} (pid {}, {})", holder.name.value_or("process"),
                                          holder.pid, format_bytes(bytes)));
  }
  if (unnamed > 0) holders.emplace_back(unnamed, formatted("foreign memory ({})", format_bytes(unnamed)));
  std::ranges::stable_sort(holders, std::greater{}, [](const auto& holder) { return holder.first; });

  std::vector<std::string> names;
  for (size_t index = 0; index < std::min(holders.size(), kNamedHolders); ++index)
    names.push_back(holders[index].second);
  if (holders.size() > kNamedHolders) names.push_back(formatted("{} more", holders.size() - kNamedHolders));
  return names.empty() ? "a job that has just ended" : join(names, ", ");
}

}  // namespace berth
