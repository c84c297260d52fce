#include <windows.h>

#include <fcntl.h>
#include <io.h>
#include <shellapi.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "card.hpp"
#include "programs/probe/report.hpp"
#include "windows_library.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

// A write of nothing would tell too, but a reader may take that for the end of the output.
bool stdout_is_closed() {
  constexpr int kFilePipeLocalInformation = 24;
  constexpr size_t kStateField = 8;
  constexpr ULONG kDisconnected = 1;
  constexpr ULONG kClosing = 4;
  std::array<void*, 2> status{};
  std::array<ULONG, 10> pipe{};
  const int code =
      call(GetModuleHandleW(L"ntdll.dll"), "NtQueryInformationFile", GetStdHandle(STD_OUTPUT_HANDLE), &status,
           &pipe, ULONG{sizeof pipe}, kFilePipeLocalInformation);
  return code == 0 && (pipe[kStateField] == kDisconnected || pipe[kStateField] == kClosing);
}

bool stdout_stays_open(Time deadline) {
  while (!stdout_is_closed()) {
    const Duration left = deadline - std::chrono::steady_clock::now();
    if (left <= 0s) return true;
    Sleep(static_cast<DWORD>(std::min<Duration>(left + 1ms, 500ms) / 1ms));
  }
  return false;
}

Result<ProbeSample> take_sample(WindowsCard& card) {
  const auto use = card.read();
  if (!use) return fail(use.error());
  QUERY_USER_NOTIFICATION_STATE state = QUNS_NOT_PRESENT;
  if (const HRESULT code = SHQueryUserNotificationState(&state); FAILED(code)) {
    return fail(ErrorCode::system,
                "cannot read the notification state (error {:#x}); start WSL from the desktop's own login",
                static_cast<DWORD>(code));
  }
  return ProbeSample{.quns = state, .free = use->free, .load_percent = use->load_percent};
}

}  // namespace
}  // namespace berth

int main(int count, char** words) {
  using namespace berth;
  // Linux reads these lines, and wants no carriage returns.
  _setmode(_fileno(stdout), _O_BINARY);
  _setmode(_fileno(stderr), _O_BINARY);
  const auto options = read_probe_options(std::span(words, static_cast<size_t>(count)).subspan(1));
  if (const auto status = report_usage(options)) return *status;
  WindowsCard card(options->device);
  const auto sample = [&] { return take_sample(card); };
  return report_samples(*options, sample, stdout_stays_open);
}
