#pragma once

#include "programs/top/line.hpp"
#include "ui/timeline.hpp"

namespace berth {

/// The upper part of the screen: a bar and a history for each device, then the legend.
class DevicePanel {
 public:
  DevicePanel(const Status& status, const Timeline& timeline, Surface surface, Time now);

  /// As roomy as `rows` allows. If even one line each is too much, it shows that page of the devices.
  [[nodiscard]] Lines render(size_t rows, size_t page) const;

 private:
  [[nodiscard]] Line bar(const DeviceStatus& device, size_t columns) const;
  [[nodiscard]] Line history(const DeviceStatus& device) const;
  [[nodiscard]] Line title(const DeviceStatus& device) const;
  [[nodiscard]] Line one_line(const DeviceStatus& device, size_t label_columns) const;
  [[nodiscard]] Line legend(const Line& right) const;

  const Status& status_;
  const Timeline& timeline_;
  Surface surface_;
  Time now_;
  size_t history_columns_;
};

/// The most steps that a history shows, however wide the screen.
constexpr size_t kLongestHistory = 45;

}  // namespace berth
