#pragma once

#include "berth/berth.h"
#include "berth/lease.hpp"

struct berth_request {
  berth::LeaseRequest request;
};

struct berth_wait {
  std::stop_source stop;
  berth::Profile profile;
  berth::WaitOptions options{.stop = stop.get_token()};
};

struct berth_lease {
  berth::Lease lease;
  /// Kept here so that C can borrow it, also after a release.
  std::string id;
};

namespace berth::c_api {

[[nodiscard]] inline const WaitOptions& options_of(const berth_wait* wait) noexcept {
  static const WaitOptions defaults;
  return wait == nullptr ? defaults : wait->options;
}

[[nodiscard]] inline Amount amount_of(const char* size) { return size == nullptr ? Amount() : Amount(size); }

}  // namespace berth::c_api
