#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <filesystem>
#include <fstream>

#include "job/log_reading.hpp"
#include "job/sizing.hpp"
#include "os/logout.hpp"
#include "queue/fields.hpp"
#include "queue/runner/conclusion.hpp"
#include "queue/sweep.hpp"

namespace berth {
namespace {

TEST(Sizing, ALargerTryIsAlwaysLargerAndTheTriesEnd) {
  EXPECT_TRUE(rc::check([] {
    Measurement run{*rc::gen::inRange<Bytes>(1, 200 * kGiB), false, *rc::gen::inRange<Bytes>(0, 200 * kGiB)};
    std::uint32_t tries = 0;
    while (const auto size = larger_size(run, tries)) {
      RC_ASSERT(++tries <= kMaxEnlargements);
      run.had_whole_device = *size == Size();
      RC_ASSERT(run.had_whole_device || (size->amount > run.granted && size->amount > *run.peak));
      run.granted = size->amount;
    }
    RC_ASSERT(run.had_whole_device);
  }));
}

TEST(Sizing, OnlyARunThatShowsANeedIsLearnedFrom) {
  EXPECT_EQ(peak_to_learn({8, false, 5, true, false}, std::nullopt), 5U);
  EXPECT_EQ(peak_to_learn({8, false, 5, true, false}, 6), std::nullopt);
  EXPECT_EQ(peak_to_learn({8, false, 0, true, false}, std::nullopt), std::nullopt);
  EXPECT_EQ(peak_to_learn({8, false, 5, false, false}, std::nullopt), std::nullopt);
  EXPECT_EQ(peak_to_learn({8, false, 5, false, false}, 4), 5U);
  EXPECT_EQ(peak_to_learn({8, false, 5, false, true}, 4), 5U);
  EXPECT_EQ(peak_to_learn({8, true, 8, false, true}, 4), std::nullopt);
}

TEST(Sizing, KnowsOutOfMemoryErrorsFromOthers) {
  for (const char* line :
       {"torch.OutOfMemoryError: CUDA out of memory.", "CUDA_ERROR_OUT_OF_MEMORY",
        "XlaRuntimeError: RESOURCE_EXHAUSTED", "CUBLAS_STATUS_ALLOC_FAILED", "MemoryError",
        "what():  std::bad_alloc", "hipErrorOutOfMemory",
        "ValueError: No available memory for the cache blocks.",
        "Free memory (3.27/15.98 GiB) on startup is less than desired GPU memory utilization"}) {
    EXPECT_TRUE(tells_of_out_of_memory(line)) << line;
  }
  for (const char* line :
       {"CUDA error: an illegal memory access was encountered", "KeyError: 'memory'", "zoom",
        "google.genai.errors.ClientError: 429 RESOURCE_EXHAUSTED.", "status = StatusCode.RESOURCE_EXHAUSTED"})
    EXPECT_FALSE(tells_of_out_of_memory(line)) << line;
}

TEST(LogReading, FindsTheLineThatSaysWhy) {
  EXPECT_EQ(
      last_error_in(
          "Traceback (most recent call last):\n  File \"a.py\"\nKeyError: 'lr'\nwandb: Synced 5 files\n"),
      "KeyError: 'lr'");
  EXPECT_EQ(
      last_error_in("[rank0]: RuntimeError: NaN\ntorch.distributed.elastic.ChildFailedError: \n=====\n"),
      "[rank0]: RuntimeError: NaN");
  EXPECT_EQ(last_error_in("10%\r20%\r\x1b[31mfatal: no data\x1b[0m\r\nbye\n\nberth: L1 failed\n"),
            "fatal: no data");
  EXPECT_EQ(last_error_in("step 1\nstep 2\x07"), "step 2?");
  EXPECT_EQ(last_error_in("\n \n"), "");
  EXPECT_EQ(last_error_in(std::string(5000, 'x')).size(), 200U);
}

TEST(Jobs, NumbersAreSortedAndNamedOnce) {
  EXPECT_EQ(parse_jobs({"9,1-3", "2-5", "6", "4"}).value(), (JobRanges{{1, 5}, {6, 6}, {9, 9}}));
  for (const char* word : {"", "0", "3-1", "1-", "-1", "1,,2", "L1", "99999999999999999999"})
    EXPECT_FALSE(parse_jobs({word})) << word;
}

TEST(Sweeps, BackslashesMeanWhatTheyDoToTheShell) {
  EXPECT_EQ(parse_command_file("a \\\n # b\nc \\\\\nd\\ \n", "f").value().commands, "a  # b\nc \\\\\nd\\ \n");
}

TEST(Packing, KeepsEveryByteAndRefusesWhatIsCutShort) {
  EXPECT_TRUE(rc::check([](const std::vector<std::string>& arguments, const std::string& folder) {
    Submission given{{.command = {.arguments = arguments}, .folder = folder}};
    const std::string bytes = pack(given);
    RC_ASSERT(unpack<Submission>(bytes)->command.arguments == arguments);
    RC_ASSERT(unpack<Submission>(bytes)->folder == folder);
    RC_ASSERT(!unpack<Submission>(bytes.substr(0, *rc::gen::inRange<size_t>(0, bytes.size()))));
  }));
}

TEST(Verdict, AJobThatMayHaveRunIsQueuedAgainOnlyForARetry) {
  EXPECT_TRUE(rc::check([](bool has_record, bool rebooted, bool cancelled, bool may_retry, bool failed) {
    const auto phase = static_cast<AttemptRecord::Phase>(*rc::gen::resize(100, rc::gen::inRange(0, 3)));
    Evidence evidence{{.is_cancelled = cancelled}, std::nullopt, rebooted};
    if (has_record) evidence.record = {.phase = phase, .outcome = {.wait_status = failed ? 256 : 0}};
    Job job{{.attempts = 1}};
    job.state = JobState::running;
    std::ignore = conclude(job, evidence, {.retries = may_retry ? 1U : 0U}, 1);

    const bool cannot_have_run = has_record && phase == AttemptRecord::Phase::prepared && !rebooted;
    const bool succeeded = has_record && phase == AttemptRecord::Phase::ended && !failed;
    RC_ASSERT((job.state == JobState::succeeded) == succeeded);
    RC_ASSERT((job.state == JobState::queued) ==
              (!succeeded && !cancelled && (cannot_have_run || may_retry)));
    RC_ASSERT(job.attempts == (cannot_have_run ? 0U : 1U));
    RC_ASSERT(job.latest.ended_ms.has_value() == (job.state != JobState::queued));
  }));
}

class Logout : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root_); }
  void put(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(root_ + path).parent_path());
    std::ofstream(root_ + path) << text;
  }
  [[nodiscard]] bool warns(const std::string& user = "lab") const {
    return logout_warning(user, read_file(root_ + "/proc/self/cgroup").value_or(""), root_).has_value();
  }

 private:
  std::string root_ = formatted("{}berth-logout-{}", testing::TempDir(), getpid());
};

TEST_F(Logout, EndsASessionsProcessesOnlyWhereLogindIsSetTo) {
  put("/proc/self/cgroup", "0::/user.slice/user-1000.slice/session-4.scope\n");
  put("/etc/systemd/logind.conf", "[Login]\n#KillUserProcesses=no\n");
  EXPECT_FALSE(warns());
  put("/etc/systemd/logind.conf.d/site.conf", "[Login]\nKillUserProcesses = yes\n");
  EXPECT_TRUE(warns());
  EXPECT_FALSE(warns("root"));
  put("/run/systemd/logind.conf.d/zz.conf", "KillExcludeUsers=other lab\n");
  EXPECT_FALSE(warns());
  put("/proc/self/cgroup", "0::/system.slice/cron.service\n");
  EXPECT_FALSE(warns("root"));
}

TEST_F(Logout, EndsAUserUnitUnlessItsUserLingers) {
  put("/proc/self/cgroup",
      "0::/user.slice/user-1000.slice/user@1000.service/app.slice/berth-runner.service\n");
  EXPECT_TRUE(warns());
  put("/var/lib/systemd/linger/lab", "");
  EXPECT_FALSE(warns());
}

}  // namespace
}  // namespace berth
