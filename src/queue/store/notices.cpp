#include "queue/store/notices.hpp"

#include "codec/codec.hpp"

namespace berth {

void fields(auto& field, DueCommand& due) {
  field("token", due.token)("arguments", due.arguments)("folder", due.folder)("environment", due.environment);
  field("umask", due.umask)("input", due.input)("is_on_done", due.is_on_done);
}

void Notices::add(const DueCommand& command) {
  database_.change("INSERT INTO notices VALUES (NULL, ?)", {pack(command)});
}

std::optional<DueCommand> Notices::first() {
  auto rows = database_.query("SELECT packed FROM notices ORDER BY id LIMIT 1");
  if (!rows.next()) return std::nullopt;
  return unpack<DueCommand>(rows.bytes()).value_or(DueCommand());
}

void Notices::remove_first() {
  database_.change("DELETE FROM notices WHERE id = (SELECT min(id) FROM notices)");
}

// They are added at one end and removed at the other, so their ids have no gaps.
std::uint64_t Notices::count() {
  return database_.number("SELECT (SELECT max(id) FROM notices) - (SELECT min(id) FROM notices) + 1")
      .value_or(0);
}

}  // namespace berth
