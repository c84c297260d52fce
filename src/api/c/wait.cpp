#include <array>

#include "api/c/boundary.hpp"
#include "api/c/handles.hpp"
#include "base/result.hpp"

using namespace berth;
using namespace berth::c_api;
using std::chrono::nanoseconds;

berth_code berth_wait_new(berth_wait** wait) {
  clear(wait);
  return guarded(__func__, {{"wait", wait}}, [&] { *wait = new berth_wait; });
}

void berth_wait_free(berth_wait* wait) { delete wait; }

berth_code berth_wait_set_timeout(berth_wait* wait, int64_t timeout_ns) {
  return guarded(__func__, {{"wait", wait}}, [&]() -> Result<> {
    if (timeout_ns < 0) {
      return fail(ErrorCode::invalid, "the time-out {} ns is negative; give 0 to try once, or BERTH_FOREVER",
                  timeout_ns);
    }
    wait->options.timeout = nanoseconds(timeout_ns);
    return {};
  });
}

berth_code berth_wait_on_progress(berth_wait* wait, berth_progress_callback callback, void* context) {
  return guarded(__func__, {{"wait", wait}}, [&] {
    wait->options.on_progress = nullptr;
    if (callback == nullptr) return;
    wait->options.on_progress = [callback, context](const WaitProgress& progress) {
      const berth_progress view{.attempt = progress.attempt,
                                .elapsed_ns = progress.elapsed.count(),
                                .remaining_ns = progress.remaining.count(),
                                .wanted_bytes = progress.wanted_bytes.value_or(BERTH_UNKNOWN_BYTES),
                                .available_bytes = progress.available_bytes.value_or(BERTH_UNKNOWN_BYTES),
                                .reserved_bytes = progress.reserved_bytes,
                                .reason = progress.reason.c_str(),
                                .detail = progress.detail.c_str()};
      callback(&view, context);
    };
  });
}

berth_code berth_wait_set_reports(berth_wait* wait, int64_t first_ns, int64_t longest_ns) {
  return guarded(__func__, {{"wait", wait}}, [&]() -> Result<> {
    if (first_ns <= 0 || longest_ns < first_ns) {
      return fail(ErrorCode::invalid,
                  "reports cannot pause from {} ns up to {} ns; give 0 < first <= longest", first_ns,
                  longest_ns);
    }
    wait->options.reports = {nanoseconds(first_ns), nanoseconds(longest_ns)};
    return {};
  });
}

berth_code berth_wait_set_profiling(berth_wait* wait, int on) {
  return guarded(__func__, {{"wait", wait}},
                 [&] { wait->options.profile = on != 0 ? &wait->profile : nullptr; });
}

berth_code berth_wait_profile(const berth_wait* wait, int phase, uint64_t* count, int64_t* time_ns) {
  static constexpr std::array kPhases{&Profile::connect, &Profile::device_read, &Profile::decide,
                                      &Profile::store, &Profile::wait};
  return guarded(__func__, {{"wait", wait}, {"count", count}, {"time_ns", time_ns}}, [&]() -> Result<> {
    if (phase < 0 || phase >= std::ssize(kPhases))
      return fail(ErrorCode::invalid, "{} is not a phase; give a BERTH_PHASE_ constant", phase);
    const Profile::Phase& measured = wait->profile.*kPhases[phase];
    *count = measured.count;
    *time_ns = measured.time.count();
    return {};
  });
}

void berth_wait_cancel(berth_wait* wait) {
  if (wait != nullptr) wait->stop.request_stop();
}

int64_t berth_wait_bound_ns(const berth_wait* wait) { return wait_bound(options_of(wait)).count(); }
