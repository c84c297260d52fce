// The config, the protocol, the lease store, and what is read from a command's words.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>
#include <unistd.h>

#include <cstdio>

#include "base/plain_text.hpp"
#include "base/text.hpp"
#include "broker/shell/lease_store.hpp"
#include "config/config.hpp"
#include "job/command.hpp"
#include "protocol/fields.hpp"
#include "protocol/lines.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

std::string problem_in(std::string_view text) {
  const auto config = parse_config(text, "c.toml");
  return config ? "" : config.error().message;
}

TEST(Config, ReadsEachKindOfValue) {
  const Config config = parse_config(R"(
    headroom = "1G"
    capacity_fraction = 0.9
    idle_foreign = 2
    max_overtakes = 0
    placement = "pack"
    wait_timeout = "none"
    kill_grace = 1.5
    [[pool]]
    name = "a"
    size = "4G")",
                                     "c.toml")
                            .value();
  EXPECT_EQ(config.gpu.headroom, kGiB);
  EXPECT_EQ(config.gpu.capacity_fraction, 0.9);
  EXPECT_EQ(config.gpu.idle_foreign, 2 * kGiB);
  EXPECT_EQ(config.scheduler.max_overtakes, 0U);
  EXPECT_EQ(config.scheduler.placement, Placement::pack);
  EXPECT_EQ(config.wait_timeout, kForever);
  EXPECT_EQ(config.kill_grace, 1500ms);
  EXPECT_EQ(config.devices.pools, (std::vector<PoolSettings>{{"a", 4 * kGiB}}));
}

TEST(Config, NamesTheLineOfEachProblem) {
  for (const char* line : {"max_overtakes = -1", "max_overtakes = 1.5", "max_overtakes = true",
                           "capacity_fraction = 0", "capacity_fraction = 1.1", "sample_interval = 0",
                           "headroom = 8000", "headroom = []", "placement = 1", "use_gpus = \"no\"", "[pool]",
                           "[pols]", "pool = 3", "[[pool]]", "admin_group = \"no such group\"", "= 3"}) {
    EXPECT_TRUE(problem_in(formatted("# first\n{}\n", line)).starts_with("c.toml:2: ")) << line;
  }
  EXPECT_NE(problem_in("[[pool]]\nname='a'\nsize=1\n[[pool]]\nname='a'\nsize=1")
                .find(":5: pool.name: \"a\" is used twice"),
            std::string::npos);
  EXPECT_NE(problem_in("[[pool]]\nname='0'\nsize=1").find("not a pool name"), std::string::npos);
}

TEST(PlainText, UndoesWhatEditorsAdd) {
  using namespace std::string_view_literals;
  EXPECT_EQ(plain_text("\xEF\xBB\xBFx\r\ny\rz\r\r\n"), "x\ny\nz\n");
  EXPECT_EQ(plain_text("\xFF\xFEx\0\xE9\0\x3D\xD8\0\xDE\r\0\n\0"sv), "xé😀\n");
  EXPECT_EQ(plain_text("\0x\0y"sv), "xy");
}

RC_GTEST_PROP(Protocol, ARequestSurvivesTheWire,
              (const std::string& name, Token token, std::uint32_t amount, int priority, bool share)) {
  Acquire sent{
      .token = token, .holder = Holder::job, .name = name, .priority = priority, .timeout = kForever};
  sent.terms.size = share ? Size::of_share(1 + amount % kWholeShare) : Size::of_bytes(Bytes{amount} + 1);
  const std::string line = encode(sent);
  RC_ASSERT(line.find('\n') == line.size() - 1);
  const auto received = std::get<Acquire>(decode_client_message(line).value());
  RC_ASSERT(received.name == printable(name));
  RC_ASSERT(received.token == token && received.priority == priority);
  RC_ASSERT(received.terms.size == sent.terms.size && received.timeout == kForever);
}

TEST(Protocol, WhatALaterVersionAddsIsIgnored) {
  EXPECT_TRUE(decode_client_message(R"({"v":1,"op":"ping","later":[1]})"));
  EXPECT_TRUE(std::holds_alternative<Unknown>(decode_broker_message(R"({"v":1,"op":"later"})").value()));
}

TEST(Protocol, ARequestWithNoSizeIsForAWholeGpu) {
  const auto request = std::get<Acquire>(decode_client_message(R"({"v":1,"op":"acquire"})").value());
  EXPECT_TRUE(request.terms.exclusive && request.terms.size == Size() && !request.timeout);
}

// A record as format 1 stores it. It must read the same for ever.
constexpr std::string_view kStoredLease =
    R"({"id":"L7","token":5,"holder":"job","name":"train.py","uid":1000,"exclusive":false,"bytes":8,"service":true,)"
    R"("untracked":false,"time_limit_ms":9000,"devices":[{"id":"GPU-1","index":2,"kind":"nvidia","bytes":8,"total_bytes":24,)"
    R"("index_is_portable":true}],"parent":"L3","started_ns":11,"ttl_ms":null,"renewed_ns":12,"owner":{"pid":1,"start":2},)"
    R"("keeper":{"pid":3,"start":4},"command":{"pid":5,"start":6}})";

TEST(LeaseStore, ReadsFormatOne) {
  const LeaseRecord lease = decode_as<LeaseRecord>(Format::json, kStoredLease).value();
  EXPECT_TRUE(lease.id == 7 && lease.token == 5 && lease.holder == Holder::job && lease.name == "train.py" &&
              lease.parent == 3);
  EXPECT_TRUE(lease.terms.uid == 1000 && lease.terms.size == Size::of_bytes(8) && lease.terms.service &&
              lease.terms.time_limit == 9s);
  EXPECT_TRUE(lease.devices.at(0).id == "GPU-1" && lease.devices[0].bytes == 8 &&
              lease.started == Time(11ns));
  EXPECT_EQ(lease.keeper, (ProcessId{3, 4}));
}

TEST(LeaseStore, CutShortAnywhereItIsWholeOrKnownToBeDamaged) {
  const std::string path = formatted("{}/berth-store-{}", testing::TempDir(), getpid());
  StoredState contents;
  {
    LeaseStore store = LeaseStore::open(path, "boot", contents).value();
    LeaseRecord lease = decode_as<LeaseRecord>(Format::json, kStoredLease).value();
    const std::array<const LeaseRecord*, 1> saved{&lease};
    for (lease.id = 1; lease.id <= 20; ++lease.id) ASSERT_TRUE(store.commit(saved, {}, 21));
  }
  const std::string whole = read_file(path, 1U << 20U).value();
  for (size_t length = whole.size(); length > 1; length = less(length, 97)) {
    FILE* file = std::fopen(path.c_str(), "w");
    std::fwrite(whole.data(), 1, length, file);
    std::fclose(file);
    contents = {};
    ASSERT_TRUE(LeaseStore::open(path, "boot", contents)) << length;
    EXPECT_TRUE(contents.set_aside || contents.leases.size() == 20) << length;
  }
  for (const char* suffix : {"", ".damaged", ".damaged-wal"}) std::remove((path + suffix).c_str());
}

std::vector<std::string> words(std::string_view line) {
  const auto parts = split(line, ' ');
  return {parts.begin(), parts.end()};
}

TEST(Command, ItsDefaultNameShowsNoArgument) {
  EXPECT_EQ(default_name(words("/opt/bin/serve --key secret")), "serve");
  EXPECT_EQ(default_name(words("python3.11 -u /etc/passwd --key secret")), "passwd");
  EXPECT_EQ(default_name(words("env KEY=secret python -m pkg.train secret")), "pkg.train");
  EXPECT_EQ(default_name(words("torchrun --rdzv-id secret /etc/passwd")), "passwd");
  EXPECT_EQ(default_name(words("bash -ec secret /etc/passwd")), "bash");
  EXPECT_EQ(default_name(words("python - secret")), "python");
}

}  // namespace
}  // namespace berth
