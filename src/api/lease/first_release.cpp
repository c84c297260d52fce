// Programs that were built against the first release call these, with a LeaseRequest that had fewer fields.
#include "berth/lease.hpp"

namespace berth {

struct FirstLeaseRequest {
  Amount vram;
  std::uint32_t gpus = 1;
  bool exclusive = false;
  std::vector<std::string> devices;
  std::vector<std::string> require;
  std::string name;
  int priority = 0;
  bool service = false;
  bool ignore_gate = false;
};

BERTH_API Result<Lease> first_reserve(const FirstLeaseRequest& request, const WaitOptions& options) __asm__(
    "_ZN5berth7reserveERKNS_12LeaseRequestERKNS_11WaitOptionsE");
BERTH_API Result<Lease> first_try_reserve(const FirstLeaseRequest& request) __asm__(
    "_ZN5berth11try_reserveERKNS_12LeaseRequestE");

Result<Lease> first_reserve(const FirstLeaseRequest& request, const WaitOptions& options) {
  return reserve({request.vram, request.gpus, request.exclusive, request.devices, request.require,
                  request.name, request.priority, request.service, request.ignore_gate},
                 options);
}

Result<Lease> first_try_reserve(const FirstLeaseRequest& request) {
  return first_reserve(request, {.timeout = std::chrono::seconds(0)});
}

}  // namespace berth
