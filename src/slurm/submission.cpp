#include "slurm/submission.hpp"

#include <algorithm>

namespace berth::slurm {

const std::vector<std::string>& Submission::arguments_of(std::uint32_t index) const {
  const auto own = std::ranges::find(commands, index, &MemberCommand::index);
  return own == commands.end() ? command.arguments : own->arguments;
}

const Member* Batch::find(std::uint32_t index) const {
  const auto found = std::ranges::lower_bound(members, index, {}, &Member::index);
  return found != members.end() && found->index == index ? &*found : nullptr;
}

}  // namespace berth::slurm
