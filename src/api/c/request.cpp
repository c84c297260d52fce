#include "api/c/boundary.hpp"
#include "api/c/handles.hpp"

using namespace berth::c_api;

berth_code berth_request_new(berth_request** request) {
  clear(request);
  return guarded(__func__, {{"request", request}}, [&] { *request = new berth_request; });
}

void berth_request_free(berth_request* request) { delete request; }

berth_code berth_request_set_vram(berth_request* request, const char* size) {
  return guarded(__func__, {{"request", request}}, [&] { request->request.vram = amount_of(size); });
}

berth_code berth_request_set_vram_bytes(berth_request* request, uint64_t bytes) {
  return guarded(__func__, {{"request", request}},
                 [&] { request->request.vram = berth::Amount::bytes(bytes); });
}

berth_code berth_request_set_gpus(berth_request* request, uint32_t count) {
  return guarded(__func__, {{"request", request}}, [&] { request->request.gpus = count; });
}

berth_code berth_request_set_exclusive(berth_request* request, int exclusive) {
  return guarded(__func__, {{"request", request}}, [&] { request->request.exclusive = exclusive != 0; });
}

berth_code berth_request_add_device(berth_request* request, const char* device) {
  return guarded(__func__, {{"request", request}, {"device", device}},
                 [&] { request->request.devices.emplace_back(device); });
}

berth_code berth_request_add_requirement(berth_request* request, const char* requirement) {
  return guarded(__func__, {{"request", request}, {"requirement", requirement}},
                 [&] { request->request.require.emplace_back(requirement); });
}

berth_code berth_request_set_name(berth_request* request, const char* name) {
  return guarded(__func__, {{"request", request}, {"name", name}}, [&] { request->request.name = name; });
}

berth_code berth_request_set_group(berth_request* request, const char* group) {
  return guarded(__func__, {{"request", request}, {"group", group}}, [&] { request->request.group = group; });
}

berth_code berth_request_set_priority(berth_request* request, int priority) {
  return guarded(__func__, {{"request", request}}, [&] { request->request.priority = priority; });
}

berth_code berth_request_set_service(berth_request* request, int service) {
  return guarded(__func__, {{"request", request}}, [&] { request->request.service = service != 0; });
}

berth_code berth_request_set_ignore_gate(berth_request* request, int ignore_gate) {
  return guarded(__func__, {{"request", request}}, [&] { request->request.ignore_gate = ignore_gate != 0; });
}

berth_code berth_request_set_ram(berth_request* request, const char* size) {
  return guarded(__func__, {{"request", request}}, [&] { request->request.ram = amount_of(size); });
}

berth_code berth_request_set_time_limit(berth_request* request, int64_t time_limit_ns) {
  return guarded(__func__, {{"request", request}},
                 [&] { request->request.time_limit = std::chrono::nanoseconds(time_limit_ns); });
}
