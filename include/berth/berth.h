/* The C API: leases from the broker, for C99 and for bindings to other languages.
 *
 * The ABI only grows. Handles are opaque, and the library allocates every struct, so that fields can be added
 * at the end: never index an array of them, or take their size.
 *
 * A call that returns a berth_code gives BERTH_OK or why it failed; the berth_error_ calls then say more. On
 * failure it sets what it would have returned to NULL. A NULL where a value is needed is BERTH_INVALID.
 * Strings that are passed in are copied. No exception leaves the library. */
#ifndef BERTH_BERTH_H
#define BERTH_BERTH_H

#include <stdint.h>

#include "berth/export.hpp"

#ifdef __cplusplus
extern "C" {
#endif
/* NOLINTBEGIN(readability-identifier-naming): C names its types in lower case. */

/** Like "0.2.0". */
BERTH_API const char* berth_version(void);
/** Frees a list or a string that was returned through a parameter, with all that it points to. */
BERTH_API void berth_free(void* memory);

/* Errors */

typedef int berth_code;
enum {
  BERTH_OK = 0,
  BERTH_BUSY = 1,              /**< It does not fit now, and the caller would not wait. */
  BERTH_TIMED_OUT = 2,         /**< The wait ran out. */
  BERTH_QUEUE_FULL = 3,        /**< Too many requests or connections. */
  BERTH_GPU_IN_USE = 4,        /**< Someone outside berth is using the GPU. */
  BERTH_NO_HEALTHY_DEVICE = 5, /**< Every device that could hold it is fenced. */
  BERTH_NEVER_FITS = 6,        /**< No allowed device is large enough, even when empty. */
  BERTH_INVALID = 7,           /**< A bad value, option, config or message. */
  BERTH_CANCELLED = 8,         /**< By berth_wait_cancel(), or `berth cancel`. */
  BERTH_CLOSED = 9,            /**< The broker was stopped, or the lease released. */
  BERTH_DENIED = 10,           /**< It belongs to another user. */
  BERTH_NO_DEVICE = 11,        /**< No such device, or its driver failed. */
  BERTH_NOT_FOUND = 12,        /**< No such lease or request. */
  BERTH_UNAVAILABLE = 13,      /**< The broker cannot be reached or started. */
  BERTH_SYSTEM = 14,           /**< The operating system refused something, such as memory. */
  BERTH_WOULD_DEADLOCK = 15,   /**< Leases that grow could only wait for one another. */
  BERTH_PREEMPTED = 16         /**< The job was ended to make way, and can be run again. */
};
/** Where a BERTH_GPU_IN_USE came from: the gate, before the work started, or the work itself. */
enum { BERTH_STAGE_NONE = 0, BERTH_STAGE_ADMISSION = 1, BERTH_STAGE_PLACEMENT = 2 };

/** Like "timed_out". */
BERTH_API const char* berth_code_name(berth_code code);
/** Non-zero if the same request may succeed later, unchanged. */
BERTH_API int berth_code_is_temporary(berth_code code);

/** This thread's last failure, in one line. Valid until its next. */
BERTH_API const char* berth_error_message(void);
BERTH_API int berth_error_stage(void);
/** When it is worth trying again; zero if nothing is known. */
BERTH_API int64_t berth_error_retry_after_ns(void);

/* What to ask for: `berth run`'s options. A new request is for one whole GPU. It can be used many times. */

typedef struct berth_request berth_request;

BERTH_API berth_code berth_request_new(berth_request** request);
BERTH_API void berth_request_free(berth_request* request);
/** On each device: "8G", "50%", or NULL for a whole GPU. Bad text is reported when the request is used. */
BERTH_API berth_code berth_request_set_vram(berth_request* request, const char* size);
BERTH_API berth_code berth_request_set_vram_bytes(berth_request* request, uint64_t bytes);
BERTH_API berth_code berth_request_set_gpus(berth_request* request, uint32_t count);
BERTH_API berth_code berth_request_set_exclusive(berth_request* request, int exclusive);
/** An index, a UUID or a pool's name; in order of preference. */
BERTH_API berth_code berth_request_add_device(berth_request* request, const char* device);
/** Like "vendor=nvidia" or "cc=8.0". */
BERTH_API berth_code berth_request_add_requirement(berth_request* request, const char* requirement);
BERTH_API berth_code berth_request_set_name(berth_request* request, const char* name);
/** It takes turns with its user's other groups. By default it is that of BERTH_GROUP. */
BERTH_API berth_code berth_request_set_group(berth_request* request, const char* group);
BERTH_API berth_code berth_request_set_priority(berth_request* request, int priority);
BERTH_API berth_code berth_request_set_service(berth_request* request, int service);
BERTH_API berth_code berth_request_set_ignore_gate(berth_request* request, int ignore_gate);
/** Host memory, reserved with the same lease: "16G", or NULL for none. */
BERTH_API berth_code berth_request_set_ram(berth_request* request, const char* size);
/** How long it will be held, or BERTH_FOREVER. After that the lease is flagged as overdue, but not ended. */
BERTH_API berth_code berth_request_set_time_limit(berth_request* request, int64_t time_limit_ns);

/* How to wait. A new one, like NULL in its place, waits an hour. It serves one call at a time. */

typedef struct berth_wait berth_wait;

#define BERTH_FOREVER INT64_MAX
#define BERTH_UNKNOWN_BYTES UINT64_MAX

typedef struct berth_progress {
  /** Counts the reports, from 1. */
  uint32_t attempt;
  int64_t elapsed_ns;
  /** BERTH_FOREVER if there is no time-out. */
  int64_t remaining_ns;
  /** These two are BERTH_UNKNOWN_BYTES while the device cannot be read. */
  uint64_t wanted_bytes;
  uint64_t available_bytes;
  uint64_t reserved_bytes;
  /** As in `berth status --json`. */
  const char* reason;
  const char* detail;
} berth_progress;
/** `progress` is valid during the call. */
typedef void (*berth_progress_callback)(const berth_progress* progress, void* context);

enum {
  BERTH_PHASE_CONNECT = 0,
  BERTH_PHASE_DEVICE_READ = 1,
  BERTH_PHASE_DECIDE = 2,
  BERTH_PHASE_STORE = 3,
  BERTH_PHASE_WAIT = 4
};

BERTH_API berth_code berth_wait_new(berth_wait** wait);
BERTH_API void berth_wait_free(berth_wait* wait);
/** Zero tries once; BERTH_FOREVER waits without limit. */
BERTH_API berth_code berth_wait_set_timeout(berth_wait* wait, int64_t timeout_ns);
/** Called on the waiting thread: when the wait begins, and then after each pause. NULL removes it. */
BERTH_API berth_code berth_wait_on_progress(berth_wait* wait, berth_progress_callback callback,
                                            void* context);
/** The pauses between reports start at `first_ns` (30 s), and double up to `longest_ns` (300 s). */
BERTH_API berth_code berth_wait_set_reports(berth_wait* wait, int64_t first_ns, int64_t longest_ns);
/** While it is on, calls that use this wait add to its profile. */
BERTH_API berth_code berth_wait_set_profiling(berth_wait* wait, int on);
/** One BERTH_PHASE_ of that profile. */
BERTH_API berth_code berth_wait_profile(const berth_wait* wait, int phase, uint64_t* count, int64_t* time_ns);
/** Ends the call that uses this wait, and every later one, with BERTH_CANCELLED. For any thread or callback,
 * but not for a signal handler. */
BERTH_API void berth_wait_cancel(berth_wait* wait);
/** The longest that a call with this wait can take, even if the broker is stuck. */
BERTH_API int64_t berth_wait_bound_ns(const berth_wait* wait);

/* Memory that is reserved until the lease is released or freed, or the process ends. Any thread may use a
 * lease. In a forked child it is inert: freeing it there releases nothing. */

typedef struct berth_lease berth_lease;

typedef struct berth_device {
  /** A UUID, or a pool's name. */
  const char* id;
  const char* kind;
  /** As `nvidia-smi` or `berth status` shows it. */
  uint32_t index;
  uint64_t bytes;
  uint64_t total_bytes;
} berth_device;

typedef struct berth_variable {
  const char* name;
  /** NULL means "unset it". */
  const char* value;
} berth_variable;

enum {
  BERTH_PRESSURE_NORMAL = 0,
  BERTH_PRESSURE_WARNING = 1,
  BERTH_PRESSURE_CRITICAL = 2,
  BERTH_PRESSURE_OUT_OF_MEMORY = 3
};

typedef struct berth_pressure_change {
  int from;
  int to;
  /** Used over budget. */
  double fraction;
  uint64_t used_bytes;
  uint64_t budget_bytes;
} berth_pressure_change;
/** `change` is valid during the call. */
typedef void (*berth_pressure_callback)(const berth_pressure_change* change, void* context);

/** Waits until the memory is free. What this process already holds on a device counts towards the lease. */
BERTH_API berth_code berth_reserve(const berth_request* request, berth_wait* wait, berth_lease** lease);
/** BERTH_BUSY if it is not free now. */
BERTH_API berth_code berth_try_reserve(const berth_request* request, berth_lease** lease);

/** Non-zero until it is released. */
BERTH_API int berth_lease_is_held(const berth_lease* lease);
/** Like "L42". Valid until the lease is freed. */
BERTH_API const char* berth_lease_id(const berth_lease* lease);
/** On each device; zero once it is released. */
BERTH_API uint64_t berth_lease_bytes(const berth_lease* lease);
/** A list that ends with NULL, for berth_free(). */
BERTH_API berth_code berth_lease_devices(const berth_lease* lease, berth_device*** devices);
/** What `berth run` would set for a job: a list that ends with NULL, for berth_free(). */
BERTH_API berth_code berth_lease_environment(const berth_lease* lease, berth_variable*** variables);
/** Shrinks at once; growing waits its turn, and keeps the old size meanwhile. */
BERTH_API berth_code berth_lease_resize(berth_lease* lease, const char* size, berth_wait* wait);
BERTH_API berth_code berth_lease_resize_bytes(berth_lease* lease, uint64_t bytes, berth_wait* wait);
/** Calls back, on a thread of the lease's own, when its measured use changes level. It replaces the last
 * callback, and NULL removes it. Keep `context` valid until the lease is freed. */
BERTH_API berth_code berth_lease_on_pressure(berth_lease* lease, berth_pressure_callback callback,
                                             void* context);
/** Gives the memory back, and ends a resize that another thread waits in. The handle stays valid. */
BERTH_API void berth_lease_release(berth_lease* lease);
/** Releases it too. No other thread may be using the handle. */
BERTH_API void berth_lease_free(berth_lease* lease);

/* The broker */

typedef struct berth_reclaimed_lease {
  const char* id;
  const char* name;
  /** "dead": its processes went without releasing it. "expired": its time to live ran out. */
  const char* reason;
  uint32_t uid;
  uint64_t bytes;
  /** Since 1970. */
  int64_t when_ns;
} berth_reclaimed_lease;

/** What `berth status --json` prints, for berth_free(). */
BERTH_API berth_code berth_status_json(char** json);
/** The last 100 leases that the broker took back, oldest first: a list that ends with NULL, for berth_free().
 */
BERTH_API berth_code berth_reclaimed_leases(berth_reclaimed_lease*** leases);
/** The `berthd` to start when no broker runs. By default: the one installed with this library, else on PATH.
 */
BERTH_API berth_code berth_set_broker_program(const char* path);

/* NOLINTEND(readability-identifier-naming) */
#ifdef __cplusplus
}
#endif

#endif
