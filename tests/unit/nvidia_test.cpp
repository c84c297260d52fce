// What the NVIDIA readers tell the guards: faults and loads. It runs against the fake NVML.
#include <dlfcn.h>
#include <gtest/gtest.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "devices/finder.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;
using DeviceIds = std::vector<std::string>;
namespace fs = std::filesystem;

constexpr const char* kCards =
    "gpu uuid=GPU-a name=A total=1000 recovery_action=1\n"
    "gpu uuid=GPU-b name=B total=1000 mig=1 event_types=8\n"
    "gpu uuid=MIG-c name=C total=500 parent=1 gpu_instance=3\n"
    "gpu uuid=MIG-d name=D total=500 parent=1 gpu_instance=4\n";

class Nvidia : public testing::Test {
 protected:
  // The fake reads its folder's name once, so every test has the same.
  static fs::path folder() { return fs::temp_directory_path() / formatted("berth-nvml-{}", getpid()); }

  void SetUp() override {
    fs::create_directory(folder());
    setenv("FAKE_NVML_DIR", folder().c_str(), 1);
    ASSERT_EQ(mkfifo((folder() / "events").c_str(), 0600), 0);
    // Once it is loaded, it answers to the real one's name.
    const fs::path library = fs::read_symlink("/proc/self/exe").parent_path() / "nvml/libnvidia-ml.so.1";
    ASSERT_NE(dlopen(library.c_str(), RTLD_NOW), nullptr) << library;
  }
  void TearDown() override { fs::remove_all(folder()); }

  void find(const std::string& state) {
    static auto written = fs::file_time_type::clock::now();
    std::ofstream(folder() / "state") << state;
    fs::last_write_time(folder() / "state", written += 1s);
    found = finder.find({.roots = {folder(), folder()}});
    ASSERT_NE(found.faults, nullptr);
  }

  Fault after(const char* events) const {
    std::fstream(folder() / "events") << events;
    return found.faults->wait(10s).value().value_or(Fault{.detail = "none"});
  }

  DeviceFinder finder;
  Discovery found;
};

TEST_F(Nvidia, AnEventComesOnceAndNamesItsDevices) {
  find(kCards);
  const Fault fault = after("0 8 79\n");
  EXPECT_EQ(std::tie(fault.kind, fault.xid, fault.devices),
            std::tuple(Fault::Kind::xid, 79U, DeviceIds{"GPU-a"}));
  EXPECT_FALSE(found.faults->wait(1ms).value());
  EXPECT_EQ(after("0 2 0\n").kind, Fault::Kind::double_bit_ecc);
  EXPECT_EQ(after("1 8 94 4\n").devices, DeviceIds{"MIG-d"});
  EXPECT_EQ(after("1 8 79\n").devices, (DeviceIds{"MIG-c", "MIG-d"}));
}

TEST_F(Nvidia, AnUnknownCardIsOfUnknownExtentAndAFailedWaitIsAnError) {
  find(kCards);
  const Fault stray = after("9 8 48\n");
  EXPECT_EQ(std::tie(stray.xid, stray.devices), std::tuple(48U, DeviceIds{}));
  std::fstream(folder() / "events") << "0 0 15\n";
  const auto failed = found.faults->wait(10s);
  ASSERT_FALSE(failed);
  EXPECT_NE(failed.error().message.find("NVML error 15"), std::string::npos);
}

TEST_F(Nvidia, ACardThatAttachesLaterIsWatchedToo) {
  find("gpu uuid=GPU-a name=A total=1000 error=15\n");
  const auto faults = found.faults;
  EXPECT_FALSE(faults->wait(1ms).value());
  find(kCards);
  EXPECT_EQ(found.faults, faults);
  EXPECT_EQ(after("0 8 79\n").devices, DeviceIds{"GPU-a"});
}

TEST_F(Nvidia, EveryReadingTellsOfARecoveryAction) {
  find(kCards);
  DeviceReader& reader = *found.devices.at(0).reader;
  EXPECT_EQ(reader.read({})->fault.value_or(Fault{}).devices, DeviceIds{"GPU-a"});
  EXPECT_TRUE(reader.read({})->fault);
  EXPECT_FALSE(found.devices.at(1).reader->read({})->fault);
}

TEST_F(Nvidia, LoadsAreReadWhenAskedForAndWhereTheyAreOffered) {
  find(kCards);
  DeviceReader& reader = *found.devices.at(0).reader;
  const auto idle = reader.read({.with_loads = true})->loads;
  EXPECT_TRUE(idle && idle->empty());
  std::ofstream(folder() / "loads") << getpid() << " 0 70\n";
  const auto busy = reader.read({.with_loads = true})->loads.value_or(std::vector<ProcessLoad>());
  ASSERT_EQ(busy.size(), 1U);
  EXPECT_EQ(std::tie(busy[0].pid, busy[0].percent), std::tuple(getpid(), 70.0));
  EXPECT_FALSE(reader.read({})->loads);
  EXPECT_FALSE(found.devices.at(1).reader->read({.with_loads = true})->loads);
}

}  // namespace
}  // namespace berth
