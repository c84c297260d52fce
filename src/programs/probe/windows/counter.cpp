#include "counter.hpp"

#include <pdh.h>
#include <pdhmsg.h>

#include <cmath>
#include <span>

#include "base/text.hpp"

namespace berth {

LONG Counter::open() {
  if (const LONG status = PdhOpenQueryA(nullptr, 0, &query_)) return status;
  if (const LONG status = PdhAddEnglishCounterA(query_, path_, 0, &counter_)) return status;
  if (const LONG status = PdhCollectQueryData(query_)) return status;
  // A rate needs two readings.
  Sleep(250);
  return ERROR_SUCCESS;
}

void Counter::close() {
  if (query_ != nullptr) PdhCloseQuery(query_);
  query_ = nullptr;
}

// The next read starts afresh, as it must after a driver update.
Failure Counter::give_up(LONG status) {
  close();
  return fail(ErrorCode::no_device,
              "cannot read the counter {} (PDH error {:#x}); it needs Windows 10 1709 and a WDDM 2 driver",
              path_, static_cast<DWORD>(status));
}

Result<std::vector<Counter::Instance>> Counter::read() {
  if (const LONG status = query_ == nullptr ? open() : ERROR_SUCCESS) return give_up(status);
  if (const LONG status = PdhCollectQueryData(query_)) return give_up(status);

  DWORD bytes = 0;
  DWORD count = 0;
  LONG status = PdhGetFormattedCounterArrayA(counter_, PDH_FMT_DOUBLE, &bytes, &count, nullptr);
  if (status != static_cast<LONG>(PDH_MORE_DATA)) return give_up(status);
  // The names follow the items in the same buffer.
  std::vector<PDH_FMT_COUNTERVALUE_ITEM_A> items(bytes / sizeof(PDH_FMT_COUNTERVALUE_ITEM_A) + 1);
  status = PdhGetFormattedCounterArrayA(counter_, PDH_FMT_DOUBLE, &bytes, &count, items.data());
  if (status != ERROR_SUCCESS) return give_up(status);

  std::vector<Instance> instances;
  for (const auto& item : std::span(items.data(), count)) {
    // A process that started since the last reading has no rate yet.
    if (item.FmtValue.CStatus != PDH_CSTATUS_VALID_DATA && item.FmtValue.CStatus != PDH_CSTATUS_NEW_DATA)
      continue;
    const double value = item.FmtValue.doubleValue;
    if (std::isfinite(value) && value >= 0) instances.push_back({lowercase(item.szName), value});
  }
  if (instances.empty()) return give_up(static_cast<LONG>(PDH_NO_DATA));
  return instances;
}

}  // namespace berth
