#include "programs/probe/x11.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>

#include "base/text.hpp"
#include "os/environment.hpp"
#include "programs/probe/programs.hpp"
#include "programs/probe/shared_library.hpp"

namespace berth {
namespace {

using Atom = std::uint32_t;
using Window = std::uint32_t;
using Words = std::vector<std::uint32_t>;

// These are laid out as in xcb/xproto.h.
struct Cookie {
  unsigned sequence;
};
struct ScreenIterator {
  const Window* root;
  int remaining, index;
};
struct AtomReply {
  std::array<std::uint32_t, 2> header;
  Atom atom;
};
struct PropertyReply {
  std::uint8_t response, format;
  std::uint16_t sequence;
  std::uint32_t length, type, bytes_after, count;
  std::array<std::uint8_t, 12> padding;
};

struct Free {
  void operator()(void* memory) const { std::free(memory); }
};

// XCB and not Xlib, which ends the process when its server goes away.
class Display {
 public:
  Display(const SharedLibrary& xcb, const std::string& name)
      : xcb_(xcb), connection_(xcb.call<void*>("xcb_connect", name.c_str(), &screen_)) {}
  Display(const Display&) = delete;
  Display& operator=(const Display&) = delete;
  ~Display() { xcb_.call("xcb_disconnect", connection_); }

  [[nodiscard]] bool is_broken() const {
    return xcb_.call<int>("xcb_connection_has_error", connection_) != 0;
  }

  [[nodiscard]] Window root() const {
    const void* setup = xcb_.call<const void*>("xcb_get_setup", connection_);
    auto screens = xcb_.call<ScreenIterator>("xcb_setup_roots_iterator", setup);
    for (int skipped = 0; skipped < screen_ && screens.remaining > 0; ++skipped)
      xcb_.call("xcb_screen_next", &screens);
    return screens.remaining > 0 ? *screens.root : 0;
  }

  // Zero if no client has ever used the name.
  [[nodiscard]] Atom atom(std::string_view name) const {
    constexpr std::uint8_t kOnlyIfExists = 1;
    const auto reply = ask<AtomReply>("xcb_intern_atom", kOnlyIfExists,
                                      static_cast<std::uint16_t>(name.size()), name.data());
    return reply ? reply->atom : 0;
  }

  // Empty if the window lacks it, or has just closed.
  [[nodiscard]] Words property(Window window, std::string_view name) const {
    constexpr std::uint8_t kKeep = 0;
    constexpr Atom kAnyType = 0;
    constexpr std::uint32_t kMaxWords = 256;
    const auto reply =
        ask<PropertyReply>("xcb_get_property", kKeep, window, atom(name), kAnyType, 0U, kMaxWords);
    if (!reply || reply->format != 32) return {};
    const auto* words = reinterpret_cast<const std::uint32_t*>(reply.get() + 1);
    return {words, words + std::min(reply->count, reply->length)};
  }

 private:
  template <typename Reply, typename... Args>
  std::unique_ptr<Reply, Free> ask(const std::string& request, Args... arguments) const {
    const auto cookie = xcb_.call<Cookie>(request.c_str(), connection_, arguments...);
    void* error = nullptr;
    auto* reply = xcb_.call<Reply*>((request + "_reply").c_str(), connection_, cookie, &error);
    std::free(error);
    return std::unique_ptr<Reply, Free>(reply);
  }

  const SharedLibrary& xcb_;
  int screen_ = 0;
  void* connection_;
};

bool fills_screen(const Display& display, Window window) {
  const Words states = display.property(window, "_NET_WM_STATE");
  if (std::ranges::count(states, display.atom("_NET_WM_STATE_FULLSCREEN")) == 0) return false;
  const Words owner = display.property(window, "_NET_WM_PID");
  return owner.empty() || !belongs_to_job(static_cast<pid_t>(owner[0]));
}

}  // namespace

Result<bool> x11_is_full_screen() {
  const auto name = setting("DISPLAY");
  if (!name) return fail(ErrorCode::unavailable, "DISPLAY is not set");
  static const SharedLibrary xcb("libxcb.so.1");
  if (!xcb) return fail(ErrorCode::unavailable, "libxcb.so.1 cannot be loaded");

  const auto unreachable = fail(ErrorCode::unavailable, "the X display {} cannot be reached", quote(*name));
  const Display display(xcb, *name);
  if (display.is_broken()) return unreachable;
  const Words active = display.property(display.root(), "_NET_ACTIVE_WINDOW");
  const bool full_screen = !active.empty() && fills_screen(display, active[0]);
  if (display.is_broken()) return unreachable;
  if (active.empty()) return fail(ErrorCode::unavailable, "no window manager says which window is active");
  return full_screen;
}

}  // namespace berth
