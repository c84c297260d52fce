#include "scheduler/requirement.hpp"

#include <gtest/gtest.h>

namespace berth {
namespace {

bool a100_meets(std::string_view text) {
  return Requirement::parse(text).value().is_met_by({"nvidia", "NVIDIA A100-SXM4-80GB", {{8, 0}}, {"Fast"}});
}

TEST(Requirement, MatchesVendorsAndLabelsWholeInAnyCase) {
  for (const char* text : {"vendor=NVIDIA", " vendor = nvidia ", "label=fast", "FAST"})
    EXPECT_TRUE(a100_meets(text)) << text;
  for (const char* text : {"vendor=amd", "vendor=nvid", "label=fas", "nvidia"})
    EXPECT_FALSE(a100_meets(text)) << text;
}

TEST(Requirement, MatchesWholeWordsOfAModel) {
  for (const char* text : {"model=a100", "model=NVIDIA A100", "model=80GB"})
    EXPECT_TRUE(a100_meets(text)) << text;
  for (const char* text : {"model=A10", "model=100", "model=H100"}) EXPECT_FALSE(a100_meets(text)) << text;
}

TEST(Requirement, TakesAComputeCapabilityAsTheLeast) {
  for (const char* text : {"cc=8", "cc>=8.0", "compute=7.5"}) EXPECT_TRUE(a100_meets(text)) << text;
  for (const char* text : {"cc=8.6", "cc=10.0"}) EXPECT_FALSE(a100_meets(text)) << text;
  EXPECT_FALSE(Requirement::parse("cc=1").value().is_met_by({"amd", "AMD GPU"}));
}

TEST(Requirement, RefusesWhatItCannotRead) {
  for (const char* text : {"", "vendor=", "colour=red", "cc=86", "cc=8.x", "cc=8.6.1", "cc<8", "cc<=8"}) {
    const auto parsed = Requirement::parse(text);
    ASSERT_FALSE(parsed) << text;
    EXPECT_EQ(parsed.error().code, ErrorCode::invalid) << text;
  }
}

}  // namespace
}  // namespace berth
