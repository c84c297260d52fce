#include "programs/probe/desktop.hpp"

#include "os/clock.hpp"
#include "os/environment.hpp"
#include "os/file.hpp"
#include "programs/probe/game_mode.hpp"
#include "programs/probe/x11.hpp"

namespace berth {
namespace {

constexpr Duration kDesktopTimeout = std::chrono::seconds(2);
// Opening a card may take one kDriverTimeout, and reading it another.
constexpr Duration kCardTimeout = 2 * kDriverTimeout;

bool is_wsl() { return exists("/dev/dxg"); }

std::string note_for(const CardUse& card, const Result<bool>& full_screen, const Result<bool>& game) {
  if (is_wsl())
    return "no usable signal: WSL2 hides the Windows desktop; set the gate's probe to berth-probe.exe";
  // Xwayland is still asked, since most games use it, but it knows nothing of other windows.
  const bool is_wayland = setting("WAYLAND_DISPLAY").has_value();
  if (full_screen && !is_wayland) return "";
  const std::string cause = is_wayland || full_screen ? "Wayland does not say which window is full screen"
                                                      : full_screen.error().message;
  const std::string_view remedy = is_wayland ? "install GameMode and start games with gamemoderun"
                                             : "run `berth gate feed` in the desktop's own login";
  if (!game && !card.load_percent) {
    return formatted("no usable signal: {}, {}, and no GPU reports load by process; {}", cause,
                     game.error().message, remedy);
  }
  return is_wayland ? "" : formatted("full-screen windows are not seen: {}; {}", cause, remedy);
}

}  // namespace

Desktop::Desktop(const DeviceSettings& settings, const std::string& device_id)
    : card_("the driver", [card = std::make_shared<Card>(settings, device_id)] { return card->read(); }),
      full_screen_("the X server", x11_is_full_screen),
      game_("GameMode", game_mode_has_game) {}

Result<ProbeSample> Desktop::sample() {
  card_.ask();
  const auto card = card_.answer(after(monotonic_now(), kCardTimeout));
  if (!card) return fail(card.error().code, "cannot read the GPU: {}", card.error().message);
  // With nobody to leave it to, what other programs hold is the ledger's business and not the gate's.
  if (!setting("DISPLAY") && !setting("WAYLAND_DISPLAY") && !card->has_graphics_clients && !is_wsl())
    return ProbeSample{.free = card->usable};

  full_screen_.ask();
  game_.ask();
  const Time deadline = after(monotonic_now(), kDesktopTimeout);
  const auto full_screen = full_screen_.answer(deadline);
  const auto game = game_.answer(deadline);
  return ProbeSample{
      .quns = full_screen.value_or(false) || game.value_or(false) ? kQunsFullScreen : kQunsNormal,
      .free = card->free,
      .load_percent = card->load_percent.value_or(0),
      .note = note_for(*card, full_screen, game)};
}

}  // namespace berth
