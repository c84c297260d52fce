#include <gtest/gtest.h>
#include <sys/wait.h>

#include "job/fields.hpp"
#include "job/launch_plan.hpp"
#include "job/option_table.hpp"
#include "job/verdict.hpp"

namespace berth {
namespace {

TEST(Judge, NamesTheCauseThatMattersMost) {
  constexpr int kExitOne = 1 << 8;
  const auto reason = [](const Outcome& outcome) {
    Attempt attempt;
    judge(outcome, attempt);
    return to_string(attempt.reason);
  };
  EXPECT_EQ(reason({}), "");
  EXPECT_EQ(reason({.wait_status = kExitOne}), "exit");
  EXPECT_EQ(reason({.wait_status = SIGSEGV}), "signal");
  EXPECT_EQ(reason({.wait_status = SIGTERM, .ended_by = Cause::out_of_ram, .told_of_out_of_memory = true}),
            "out_of_ram");
  EXPECT_EQ(reason({.ended_by = Cause::time_limit}), "time_limit");
  EXPECT_EQ(reason({.found_gpu_in_use = true}), "gpu_in_use");
  EXPECT_EQ(reason({.overran = true}), "overrun");
}

// The job as it is after the outcome, if it runs again.
std::optional<Progress> after(const Outcome& outcome, Progress job, const JobSpec& spec) {
  job.latest.granted_bytes = kGiB;
  judge(outcome, job.latest);
  return plan_rerun(outcome, outcome.measurement(kGiB, false), spec, job) ? std::optional(job) : std::nullopt;
}

TEST(Judge, AJobThatRanOutOfMemoryGrowsWithoutUsingARetry) {
  const Outcome outcome{.wait_status = 1 << 8, .told_of_out_of_memory = true};
  const Progress grown = after(outcome, {.auto_size = true}, {.retries = 1}).value();
  EXPECT_TRUE(grown.size == Size::of_bytes(2 * kGiB) && grown.reruns.retries == 0);
  const Progress retried = after(outcome, {}, {.retries = 1}).value();
  EXPECT_TRUE(!retried.size && retried.reruns.retries == 1);
  EXPECT_FALSE(after(outcome, retried, {.retries = 1}));
  EXPECT_FALSE(after(outcome, {.auto_size = true}, {.request = {.extras = {.max_bytes = kGiB}}}));
}

TEST(Amendment, ALaterValueTakesThePlaceOfAnEarlierOne) {
  JobSpec spec{.request = {.devices = {"0"}}};
  Amendment amendment{{{"device", "1"}, {"time-limit", "1h"}}};
  amendment.add({{{"device", "2,3"}}});
  amendment.apply_to(spec);
  EXPECT_EQ(spec.request.devices, (std::vector<std::string>{"2", "3"}));
  EXPECT_EQ(spec.request.terms.time_limit, std::chrono::hours(1));
}

TEST(LaunchPlan, TellsAnAttemptOfItselfAndFillsInItsArguments) {
  const JobSpec spec{.command = {.arguments = {"serve", "{port}", "${port}", "{devices}"}},
                     .mps = MpsConfig{.share_percent = 30}};
  const Granted granted{{.id = 4, .devices = {{"GPU-a", 1, DeviceKind::nvidia, kGiB, 24 * kGiB}}}};
  const LaunchPlan plan = plan_launch(spec, granted, {}, {.job = 7, .attempt = 2, .port = 8000});
  EXPECT_EQ(plan.command.arguments, (std::vector<std::string>{"serve", "8000", "${port}", "GPU-a"}));
  EXPECT_EQ(plan.environment.get("BERTH_ATTEMPT"), "2");
  EXPECT_EQ(plan.environment.get("BERTH_ARRAY_INDEX"), std::nullopt);
  EXPECT_EQ(plan.environment.get("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"), "30");
}

TEST(Codec, ANewFieldIsIgnoredAndAWrongTypeIsRefused) {
  EXPECT_EQ(decode_as<Error>(Format::json, R"({"code":"busy","later":[1]})")->code, ErrorCode::busy);
  EXPECT_FALSE(decode_as<Error>(Format::json, R"({"message":7})"));
  EXPECT_FALSE(decode_as<Outcome>(Format::json, R"({"wait_status":4294967296})"));
}

}  // namespace
}  // namespace berth
