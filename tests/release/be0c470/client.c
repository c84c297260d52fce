/* Takes a lease from C, points CUDA at its device, and gives back what it no longer needs.
 *
 *   cc c_client.c $(pkg-config --cflags --libs berth) -o c_client && ./c_client 8G 2G */
#define _POSIX_C_SOURCE 200809L

#include <berth/berth.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static void show_progress(const berth_progress* progress, void* context) {
  (void)context;
  fprintf(stderr, "waiting: %s\n", progress->detail);
}

static berth_code take_lease(const char* size, berth_lease** lease) {
  berth_request* request = NULL;
  berth_wait* wait = NULL;
  berth_code code = berth_request_new(&request);
  if (!code) code = berth_request_set_vram(request, size);
  if (!code) code = berth_wait_new(&wait);
  if (!code) code = berth_wait_set_timeout(wait, INT64_C(600) * 1000000000);
  if (!code) code = berth_wait_on_progress(wait, show_progress, NULL);
  if (!code) code = berth_reserve(request, wait, lease);
  berth_wait_free(wait);
  berth_request_free(request);
  return code;
}

/* CUDA reads these when it starts, so this comes before the first CUDA call. */
static berth_code apply_environment(const berth_lease* lease) {
  berth_variable** variables = NULL;
  const berth_code code = berth_lease_environment(lease, &variables);
  if (code) return code;
  for (berth_variable** variable = variables; *variable; ++variable) {
    if ((*variable)->value) {
      setenv((*variable)->name, (*variable)->value, 1);
    } else {
      unsetenv((*variable)->name);
    }
  }
  berth_free(variables);
  return BERTH_OK;
}

static berth_code show_lease(const berth_lease* lease) {
  berth_device** devices = NULL;
  const berth_code code = berth_lease_devices(lease, &devices);
  if (code) return code;
  for (berth_device** device = devices; *device; ++device) {
    printf("%s holds %" PRIu64 " MiB of %s\n", berth_lease_id(lease), (*device)->bytes >> 20, (*device)->id);
  }
  berth_free(devices);
  return BERTH_OK;
}

int main(int argc, char** argv) {
  if (argc != 3) {
    fprintf(stderr, "Usage: c_client SIZE_TO_LOAD SIZE_TO_SERVE\n");
    return 2;
  }
  berth_lease* lease = NULL;
  berth_code code = take_lease(argv[1], &lease);
  if (!code) code = apply_environment(lease);
  if (!code) code = show_lease(lease);
  /* A model would be loaded here, which takes more memory than serving it. */
  if (!code) code = berth_lease_resize(lease, argv[2], NULL);
  if (!code) code = show_lease(lease);
  if (code) fprintf(stderr, "c_client: %s: %s\n", berth_code_name(code), berth_error_message());
  berth_lease_free(lease);
  if (!code) return 0;
  return berth_code_is_temporary(code) ? 75 : 1;
}
