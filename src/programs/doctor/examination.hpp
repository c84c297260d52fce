#pragma once

#include <functional>
#include <vector>

#include "base/units.hpp"
#include "programs/doctor/finding.hpp"

namespace berth {

/// Where a check writes what it finds.
class Chart {
 public:
  explicit Chart(int pipe) : pipe_(pipe) {}

  void add(const Finding& finding) const;
  void ok(Topic topic, std::string message) const;
  void warning(Topic topic, std::string message, std::string remedy) const;
  void problem(Topic topic, std::string message, std::string remedy) const;
  /// Before a call that may hang or crash: names who is to blame if the check gets no further.
  void rely_on(Topic topic, std::string who, std::string remedy) const;

 private:
  int pipe_;
};

struct Check {
  Topic topic = Topic::install;
  std::function<void(const Chart&)> run;
};

struct Examination {
  std::vector<Finding> findings;
  bool all_finished = true;
};

/// Runs the checks at once, each in a process of its own. A driver that hangs or crashes, a stuck broker or a
/// dead NFS server then costs one check and `timeout`, and is itself a finding. Call it with one thread.
[[nodiscard]] Result<Examination> examine(const std::vector<Check>& checks, Duration timeout);

}  // namespace berth
