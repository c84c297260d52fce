#include "programs/probe/programs.hpp"

#include <algorithm>
#include <array>

#include "os/mark.hpp"
#include "os/process.hpp"

namespace berth {
namespace {

// As the kernel names them, in at most 15 bytes. Not gamescope, which draws only for a game.
constexpr auto kDisplayServers = std::to_array<std::string_view>(
    {"X",           "Xorg",    "Xorg.bin",     "Xwayland",    "Hyprland",      "budgie-wm",
     "cinnamon",    "compiz",  "compton",      "cosmic-comp", "enlightenment", "gala",
     "gnome-shell", "kwin",    "kwin_wayland", "kwin_x11",    "labwc",         "marco",
     "muffin",      "mutter",  "niri",         "picom",       "plasmashell",   "river",
     "sway",        "wayfire", "weston",       "xfwm4"});

}  // namespace

bool belongs_to_job(pid_t pid) {
  // To the kernel, zero would be this process.
  return pid > 0 && is_token(mark_of(pid).value_or(0));
}

bool is_display_server(pid_t pid) {
  const auto process = read_process(pid);
  return process && std::ranges::count(kDisplayServers, process->name) > 0;
}

}  // namespace berth
