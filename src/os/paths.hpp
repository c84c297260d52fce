#pragma once

#include <string>

#include "base/result.hpp"

namespace berth {

/// The runtime folder of the system broker.
constexpr const char* kSystemFolder = "/run/berth";

/// Where one broker keeps its things.
struct Paths {
  enum class Scope : std::uint8_t {
    /// This user's own; it starts by itself.
    user,
    /// In BERTH_HOME; it starts by itself.
    home,
    /// One for the host, started by the service manager.
    system,
    /// Named by BERTH_SOCKET; only `socket` is known.
    other,
  };

  Scope scope = Scope::user;
  std::string socket;
  std::string runtime_folder;
  std::string state_folder;
  std::string config;
  /// The Slurm job that it is private to, and ends with. Its runtime folder is removed then.
  std::string allocation;

  [[nodiscard]] bool starts_by_itself() const { return scope == Scope::user || scope == Scope::home; }
  /// Held by the running broker.
  [[nodiscard]] std::string lock() const { return runtime_folder + "/broker.lock"; }
  [[nodiscard]] std::string store() const { return state_folder + "/leases.db"; }
  [[nodiscard]] std::string log() const { return state_folder + "/broker.log"; }
};

/// The broker that serves this process.
[[nodiscard]] Paths client_paths();
/// The broker that this user would start.
[[nodiscard]] Paths own_paths();
[[nodiscard]] Paths system_paths();

/// A folder on this host that only this user can enter, for the files of running jobs. It is /tmp/berth-UID,
/// unless another user has taken that name.
[[nodiscard]] std::string user_runtime_folder();
/// For what this user keeps that belongs to no one host or broker.
[[nodiscard]] std::string user_state_folder();
/// Fails if it has been deleted.
[[nodiscard]] Result<std::string> current_folder();
/// Makes it if need be, and refuses one that another user could have prepared or could change.
[[nodiscard]] Result<> ensure_own_folder(const std::string& path);

/// Where the shared library that holds this code is; empty if the code is part of the program itself.
[[nodiscard]] std::optional<std::string> library_folder();
/// A program that is installed beside this one.
[[nodiscard]] std::string sibling_program(std::string_view name);

}  // namespace berth
