#include "queue/store/snapshots.hpp"

#include "job/shell_line.hpp"

namespace berth {

void Snapshots::add(JobId submission, const std::string& folder) {
  if (!folder.empty())
    database_.change("REPLACE INTO snapshots VALUES (?, ?)", {base_name(folder), submission});
}

std::vector<std::string> Snapshots::take_unused() {
  std::vector<std::string> folders;
  for (auto rows = database_.query("SELECT folder FROM snapshots LEFT JOIN submissions ON id = submission "
                                   "GROUP BY folder HAVING count(id) = 0");
       rows.next();)
    folders.push_back(rows.bytes());
  for (const std::string& folder : folders)
    database_.change("DELETE FROM snapshots WHERE folder = ?", {folder});
  return folders;
}

bool Snapshots::is_used(const std::string& name) {
  return database_.number("SELECT 1 FROM snapshots WHERE folder = ?", {name}).has_value();
}

}  // namespace berth
