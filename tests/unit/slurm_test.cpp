#include <gtest/gtest.h>

#include "slurm/default_memory.hpp"
#include "slurm/fields.hpp"
#include "slurm/sbatch.hpp"
#include "slurm/verdict.hpp"

namespace berth::slurm {
namespace {

using namespace std::chrono_literals;
using Stage = Record::Stage;

std::string gres_for(const std::string& nodes, Need need, std::string_view partition = "") {
  const auto gres = parse_offers(nodes, partition).and_then([&](const std::vector<Offer>& offers) {
    return choose_gres(offers, need);
  });
  return gres ? gres->text() : formatted("{}: {}", to_string(gres.error().code), gres.error().message);
}

std::string node_with(std::string_view gres, std::string_view features = "(null)") {
  return formatted("main*|n1|idle|{}|{}|\n", gres, features);
}

Need gib(Bytes count) { return {Size::of_bytes(count * kGiB)}; }

TEST(SlurmGres, RoundsBytesUpToShards) {
  const std::string site = node_with("gpu:t4:2(S:0,1),shard:t4:30(S:0,1)", "fast,berth_t4_15872M");
  EXPECT_EQ(gres_for(site, gib(8)), "shard:8");
  EXPECT_EQ(gres_for(site, {Size::of_bytes(1)}), "shard:1");
  EXPECT_EQ(gres_for(site, {Size::of_bytes(15872 * kMiB)}), "shard:15");
  EXPECT_EQ(gres_for(site, {Size::of_share(kWholeShare / 2)}), "shard:8");
  EXPECT_TRUE(gres_for(site, {Size::of_bytes(15872 * kMiB + 1)}).starts_with("never_fits: "));
}

TEST(SlurmGres, NeverGivesOutMoreThanACardHolds) {
  for (const std::uint32_t shards : {1U, 3U, 15U, 81'920U}) {
    const Gres card{"shard", 0, shards, 15'872 * kMiB};
    for (Bytes bytes = 1; bytes <= card.card_bytes; bytes += 97 * kMiB + 1) {
      const std::uint32_t count = card.resized(Size::of_bytes(bytes)).count;
      ASSERT_GE(count * card.card_bytes, bytes * shards);
      ASSERT_LT((count - 1) * card.card_bytes, (bytes + kMiB) * shards);
    }
  }
}

TEST(SlurmGres, FindsTheCardsSizeOrSaysWhatItAssumed) {
  EXPECT_EQ(gres_for(node_with("gpu:a100-sxm4-80gb:4,shard:a100-sxm4-80gb:32"), gib(11)), "shard:2");
  EXPECT_EQ(gres_for(node_with("gpu:2,shard:32"), gib(11)), "shard:11");
  EXPECT_EQ(gres_for(node_with("gpu:h:2,shard:h:160K", "berth_h_81920M"), gib(1)), "shard:1024");
  EXPECT_NE(gres_for(node_with("gpu:2,shard:8"), gib(5)).find("if each of its 4 shards is 1G"),
            std::string::npos);
}

TEST(SlurmGres, TakesWholeGpusWhereAskedOrWhereThereAreNoShards) {
  const std::string site = node_with("gpu:t:2,shard:t:32");
  EXPECT_EQ(gres_for(site, {}), "gpu:1");
  EXPECT_EQ(gres_for(site, {Size::of_bytes(kGiB), 2}), "gpu:2");
  EXPECT_EQ(gres_for(site, {Size::of_bytes(kGiB), 1, true}), "gpu:1");
  EXPECT_EQ(gres_for(site, {Size(), 1, false, true}), "shard:16");
  EXPECT_EQ(gres_for(node_with("gpu:t:2"), gib(500)), "gpu:1");
  EXPECT_TRUE(gres_for(site, {Size(), 3}).starts_with("never_fits: 3 GPUs"));
}

TEST(SlurmGres, NamesATypeOnlyIfSlurmCouldChooseACardThatIsTooSmall) {
  const std::string site =
      node_with("gpu:s:4,shard:s:32", "berth_s_16384M") + node_with("gpu:l:2,shard:l:16", "berth_l_81920M");
  EXPECT_EQ(gres_for(site, gib(8)), "shard:4");
  EXPECT_EQ(gres_for(site, gib(25)), "shard:l:3");
  EXPECT_EQ(gres_for(site, {Size::of_bytes(25 * kGiB), 2}), "gpu:l:2");
  EXPECT_EQ(gres_for(site, {Size::of_bytes(kGiB), 1, false, true}), "shard:l:1");
}

TEST(SlurmGres, NamesThePartitionsThatHaveGpus) {
  const std::string site = "cpu*|c1|idle|(null)|(null)|\ngpu|g1|mixed|gpu:t:1|(null)|\n";
  EXPECT_EQ(gres_for(site, {}),
            "no_device: the default partition has no GPUs; use --partition with one of: gpu");
  EXPECT_EQ(gres_for(site, {}, "cpu,gpu"), "gpu:1");
  EXPECT_TRUE(gres_for(site, {}, "gpus").starts_with("invalid: there is no partition \"gpus\""));
}

TEST(SlurmFields, KeepAnyBytesAndNoticeEveryCut) {
  Submission given{{.command = {.arguments = {"", std::string("\0\xff\n:", 4)}}}};
  given.commands.push_back({7, {"sh", "x:3:y\n"}});
  const std::string bytes = pack(given);
  const Submission read = unpack<Submission>(bytes).value();
  EXPECT_EQ(pack(read), bytes);
  EXPECT_EQ(read.arguments_of(0), given.command.arguments);
  EXPECT_EQ(read.arguments_of(7), given.commands[0].arguments);
  for (size_t length = 0; length < bytes.size(); ++length)
    EXPECT_FALSE(unpack<Submission>(bytes.substr(0, length))) << length;
}

TEST(SlurmText, IndicesAndRows) {
  EXPECT_EQ(format_indices({0, 1, 2, 5, 7, 8}), "0-2,5,7-8");
  const auto rows = parse_queue(
      "CLUSTER: x\n4|2|FAILED|n1|gres:shard:8|1|768|berth:a.1|NonZeroExitCode\n"
      "5|N/A|PENDING||N/A|0|0|(null)|JobHeldUser\n");
  ASSERT_EQ(rows.size(), 2U);
  EXPECT_EQ(rows[0].id(), "4_2");
  EXPECT_TRUE(rows[0].has_ended());
  EXPECT_EQ(rows[1].id(), "5");
  EXPECT_TRUE(is_held(rows[1]));
}

TEST(SlurmText, ExitCodesOfOldAndNewVersionsReadAlike) {
  const auto status_of = [](const std::string& code) {
    return parse_queue("4|2|FAILED|n1|N/A|1|" + code + "|c|r\n").at(0).wait_status;
  };
  EXPECT_EQ(status_of("768"), 3 << 8);
  EXPECT_EQ(status_of("3:0"), 3 << 8);
  EXPECT_EQ(status_of("0:9"), 9);
}

TEST(SlurmText, ADefaultForMemoryMayBeTheSitesOrThePartitions) {
  const std::string counted = "SelectTypeParameters    = CR_CORE_MEMORY\nJobDefaults             = (null)\n";
  const std::string bare = counted + "DefMemPerNode           = UNLIMITED\n";
  const char* partitions =
      "PartitionName=a Default=YES DefaultTime=NONE JobDefaults=(null) DefMemPerNode=UNLIMITED\n"
      "PartitionName=b Default=NO JobDefaults=(null) DefMemPerCPU=2048\n"
      "PartitionName=c Default=NO JobDefaults=DefMemPerGPU=8192 DefMemPerNode=UNLIMITED\n";
  EXPECT_TRUE(gives_whole_node_memory(bare, partitions, ""));
  EXPECT_TRUE(gives_whole_node_memory(bare, partitions, "b,a"));
  EXPECT_FALSE(gives_whole_node_memory(bare, partitions, "b,c"));
  EXPECT_FALSE(gives_whole_node_memory(counted + "DefMemPerCPU            = 512\n", partitions, ""));
  EXPECT_FALSE(gives_whole_node_memory("SelectTypeParameters    = CR_CPU\n", partitions, ""));
}

std::string verdict_on(std::optional<Stage> stage, const char* state, bool array_is_listed = false) {
  const QueueRow row{.state = state == nullptr ? "" : state};
  Evidence evidence{
      .row = state == nullptr ? nullptr : &row, .array_is_listed = array_is_listed, .time_limit = 1h};
  if (stage) evidence.record = Record{{.latest = {.reason = Cause::exit, .ended_ms = 1000}}, 0, *stage};
  constexpr std::array kNames{"waiting",   "running", "requeued",  "interrupted",
                              "succeeded", "failed",  "cancelled", "lost"};
  const Record record = judge_member(evidence);
  return formatted("{} {}", kNames.at(static_cast<size_t>(record.stage)), to_string(record.latest.reason));
}

TEST(SlurmVerdict, ARecordedEndStandsAndAnUnrecordedOneIsNeverASuccess) {
  EXPECT_EQ(verdict_on(Stage::succeeded, nullptr), "succeeded exit");
  EXPECT_EQ(verdict_on(Stage::failed, "CANCELLED"), "failed exit");
  EXPECT_EQ(verdict_on(Stage::running, "RUNNING"), "running exit");
  EXPECT_EQ(verdict_on(Stage::running, "PENDING"), "requeued slurm");
  EXPECT_EQ(verdict_on(Stage::running, "COMPLETED"), "lost unseen");
  EXPECT_EQ(verdict_on(Stage::running, "NODE_FAIL"), "lost unseen");
  EXPECT_EQ(verdict_on(Stage::running, nullptr), "lost unseen");
  EXPECT_EQ(verdict_on(Stage::interrupted, "TIMEOUT"), "failed time_limit");
  EXPECT_EQ(verdict_on(Stage::interrupted, "OUT_OF_MEMORY"), "failed out_of_ram");
  EXPECT_EQ(verdict_on(Stage::interrupted, nullptr), "cancelled cancelled");
  EXPECT_EQ(verdict_on(std::nullopt, "FAILED"), "failed cannot_run");
  EXPECT_EQ(verdict_on(std::nullopt, nullptr, true), "cancelled cancelled");
  EXPECT_EQ(verdict_on(std::nullopt, nullptr), "lost unseen");
}

TEST(SlurmTools, TellNoAnswerFromARefusal) {
  const Tools tools(Environment::inherited(), 20s);
  const auto code_of = [](const Result<std::string>& result) {
    return result ? "" : to_string(result.error().code);
  };
  EXPECT_EQ(tools.run({"sh", "-c", "echo 41; echo remark >&2"}).value_or(""), "41\n");
  EXPECT_EQ(code_of(tools.run({"sh", "-c", "echo Invalid account >&2; exit 1"})), "invalid");
  EXPECT_EQ(code_of(tools.run({"sh", "-c", "echo Socket timed out on send/recv >&2; exit 1"})),
            "unavailable");
  EXPECT_EQ(code_of(Tools(Environment::inherited(), 20ms).run({"sleep", "600"})), "unavailable");
  EXPECT_EQ(code_of(tools.run({"no-such-tool"})), "not_found");
}

}  // namespace
}  // namespace berth::slurm
