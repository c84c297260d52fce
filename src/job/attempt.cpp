#include "job/attempt.hpp"

#include "base/text.hpp"
#include "os/clock.hpp"

namespace berth {

void Progress::fall_back_to_whole_device() {
  size = Size();
  size_from = {SizeOrigin::Kind::whole, "its peak and a margin would not fit"};
}

void Progress::fill_in(Acquire& request, const ChosenSize& chosen) const {
  request.terms.resize(chosen.size);
  request.takes_leftovers = chosen.origin.kind == SizeOrigin::Kind::measuring && chosen.size == Size();
  request.up_to_quota = request.extras.fits_itself = auto_size;
  request.extras.preemptions = reruns.preemptions;
  request.extras.requeues = reruns.by_hand;
}

void Progress::begin_attempt(const LeaseRecord& lease) {
  ++attempts;
  // The reason stays, so that a listing can say why the job runs again.
  latest = {{}, latest.reason, latest.detail, wall_now_ms()};
  if (!lease.devices.empty()) latest.granted_bytes = lease.bytes_on_each();
  for (const GrantedDevice& device : lease.devices) {
    latest.devices += formatted("{}{}", latest.devices.empty() ? "" : ",", short_label(device));
  }
}

}  // namespace berth
