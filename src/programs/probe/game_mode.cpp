#include "programs/probe/game_mode.hpp"

#include <dbus/dbus.h>

#include <algorithm>
#include <memory>

#include "os/environment.hpp"
#include "programs/probe/programs.hpp"
#include "programs/probe/shared_library.hpp"

namespace berth {
namespace {

constexpr const char* kService = "com.feralinteractive.GameMode";
constexpr const char* kPath = "/com/feralinteractive/GameMode";
constexpr const char* kBusService = "org.freedesktop.DBus";
constexpr int kTimeoutMs = 1500;

// The 32-bit integers and the strings of a reply, however they are nested.
struct Values {
  std::vector<std::int32_t> numbers;
  std::vector<std::string> strings;
};

const SharedLibrary& dbus() {
  static const SharedLibrary library("libdbus-1.so.3");
  return library;
}

// The library is loaded only when it is needed, so a machine may lack it. Its header gives each function's
// type. NOLINTNEXTLINE(cppcoreguidelines-macro-usage): it needs the name both as a text and as a declaration
#define BERTH_DBUS(name) dbus().function<decltype(name)>(#name)

struct Release {
  void operator()(DBusMessage* message) const { BERTH_DBUS(dbus_message_unref)(message); }
};
using Message = std::unique_ptr<DBusMessage, Release>;

struct Disconnect {
  void operator()(DBusConnection* connection) const {
    BERTH_DBUS(dbus_connection_close)(connection);
    BERTH_DBUS(dbus_connection_unref)(connection);
  }
};
using Connection = std::unique_ptr<DBusConnection, Disconnect>;

void collect(DBusMessageIter& at, Values& values) {
  while (const int type = BERTH_DBUS(dbus_message_iter_get_arg_type)(&at)) {
    if (type == DBUS_TYPE_INT32) {
      BERTH_DBUS(dbus_message_iter_get_basic)(&at, &values.numbers.emplace_back());
    } else if (type == DBUS_TYPE_STRING) {
      const char* text = "";
      BERTH_DBUS(dbus_message_iter_get_basic)(&at, &text);
      values.strings.emplace_back(text);
    } else if (type == DBUS_TYPE_ARRAY || type == DBUS_TYPE_STRUCT || type == DBUS_TYPE_VARIANT) {
      DBusMessageIter inner{};
      BERTH_DBUS(dbus_message_iter_recurse)(&at, &inner);
      collect(inner, values);
    }
    BERTH_DBUS(dbus_message_iter_next)(&at);
  }
}

// On failure, the name of the D-Bus error.
tl::expected<Values, std::string> call(const Connection& bus, const char* service, const char* path,
                                       const char* interface, const char* method,
                                       std::initializer_list<const char*> arguments = {}) {
  const Message request(BERTH_DBUS(dbus_message_new_method_call)(service, path, interface, method));
  if (!request) throw std::bad_alloc();
  BERTH_DBUS(dbus_message_set_auto_start)(request.get(), 0U);
  DBusMessageIter at{};
  BERTH_DBUS(dbus_message_iter_init_append)(request.get(), &at);
  for (const char* argument : arguments)
    BERTH_DBUS(dbus_message_iter_append_basic)(&at, DBUS_TYPE_STRING, &argument);

  DBusError error{};
  BERTH_DBUS(dbus_error_init)(&error);
  const Message reply(
      BERTH_DBUS(dbus_connection_send_with_reply_and_block)(bus.get(), request.get(), kTimeoutMs, &error));
  const std::string problem = error.name == nullptr ? "" : error.name;
  BERTH_DBUS(dbus_error_free)(&error);
  if (!reply) return tl::unexpected<std::string>(problem);
  Values values;
  if (BERTH_DBUS(dbus_message_iter_init)(reply.get(), &at) != 0) collect(at, values);
  return values;
}

tl::expected<Values, std::string> call_bus(const Connection& bus, const char* method) {
  return call(bus, kBusService, "/org/freedesktop/DBus", kBusService, method);
}

// Not dbus_bus_get, which may launch a bus, and ends the process when that goes away.
Result<Connection> connect_to_user_bus() {
  auto address = setting("DBUS_SESSION_BUS_ADDRESS");
  if (const auto folder = setting("XDG_RUNTIME_DIR"); !address && folder)
    address = formatted("unix:path={}/bus", *folder);
  if (!address || !address->starts_with("unix:")) return fail(ErrorCode::unavailable, "there is no user bus");
  if (!dbus()) return fail(ErrorCode::unavailable, "libdbus-1.so.3 cannot be loaded");
  Connection bus(BERTH_DBUS(dbus_connection_open_private)(address->c_str(), nullptr));
  if (!bus || !call_bus(bus, "Hello")) return fail(ErrorCode::unavailable, "the user bus cannot be reached");
  return bus;
}

bool is_installed(const Connection& bus) {
  const auto names = call_bus(bus, "ListActivatableNames");
  return names && std::ranges::count(names->strings, kService) > 0;
}

}  // namespace

Result<bool> game_mode_has_game() {
  const auto bus = connect_to_user_bus();
  if (!bus) return fail(bus.error());
  const auto count =
      call(*bus, kService, kPath, "org.freedesktop.DBus.Properties", "Get", {kService, "ClientCount"});
  if (!count && (count.error().ends_with(".NameHasNoOwner") || count.error().ends_with(".ServiceUnknown"))) {
    if (is_installed(*bus)) return false;
    return fail(ErrorCode::unavailable, "GameMode is not installed");
  }
  if (!count || count->numbers.empty()) return fail(ErrorCode::unavailable, "GameMode does not answer");
  if (count->numbers[0] <= 0) return false;
  // A job may run under gamemoderun too. An old GameMode cannot list its clients, and then they all count.
  const auto games = call(*bus, kService, kPath, kService, "ListGames");
  return !games || !std::ranges::all_of(games->numbers, belongs_to_job);
}

}  // namespace berth
