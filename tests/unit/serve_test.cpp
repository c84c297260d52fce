#include <gtest/gtest.h>

#include "programs/serve/frame_scanner.hpp"
#include "programs/serve/http_parser.hpp"
#include "programs/serve/life_cycle.hpp"
#include "programs/serve/model_finder.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;
using LifeAction = LifeCycle::Action;

// The network cuts bytes anywhere, so the answer must be the same for pieces of every size.
void expect_model(std::string_view content_type, std::string_view body,
                  const std::optional<std::string>& model) {
  for (size_t size = 1; size <= body.size(); size += 1 + size / 20) {
    ModelFinder finder(content_type);
    for (size_t start = 0; start < body.size(); start += size) finder.feed(body.substr(start, size));
    ASSERT_EQ(finder.model(), model) << body << " in pieces of " << size;
  }
}

TEST(ModelFinder, TakesOnlyTheOutermostKeyOfJson) {
  expect_model("", R"({"a":"model","b":["model",{"model":"x"}],"c":"\\\",\"model\":\"y\\", "model" : "z"})",
               "z");
  expect_model("application/json", R"({"model":"org\/caf\u00e9"})", "org/café");
  expect_model("", R"({"model":null,"name":"x"})", std::nullopt);
  expect_model("", R"([{"model":"x"}])", std::nullopt);
}

TEST(ModelFinder, FindsTheFieldOfAFormWhereverItIs) {
  const auto part = [](const std::string& disposition, const std::string& value) {
    return "--e\r\nContent-Disposition: form-data; " + disposition + "\r\n\r\n" + value + "\r\n";
  };
  const std::string file =
      part(R"(name="file"; filename="model")", "name=\"model\"\r\n\r\n" + std::string(9000, '-'));
  const std::string model = part("name=model", "whisper");
  const std::string_view type = "multipart/form-data; boundary=\"e\"";
  expect_model(type, file + part("name=\"language\"", "") + model + "--e--\r\n", "whisper");
  expect_model(type, model + file + "--e--\r\n", "whisper");
  expect_model(type, file + "--e--\r\n", std::nullopt);
}

TEST(HttpParser, FindsTheEndOfAMessageInPiecesOfEverySize) {
  const std::string message =
      "POST /a HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: "
      "chunked\r\n\r\n2\r\nab\r\n10;x\r\n0123456789abcdef\r\n0\r\n\r\n";
  const std::string bytes = message + "GET /next HTTP/1.1\r\n\r\n";
  for (size_t size = 1; size <= bytes.size(); ++size) {
    std::string body;
    const auto parser = HttpParser::for_request([&](std::string_view piece) { body += piece; });
    size_t taken = 0;
    for (size_t step = 0; step < bytes.size() && !parser->is_done(); ++step)
      taken += parser->feed(std::string_view(bytes).substr(taken, size - taken % size)).value();
    ASSERT_EQ(taken, message.size()) << size;
    EXPECT_EQ(body, "ab0123456789abcdef");
    EXPECT_EQ(parser->head().header("host"), "h");
  }
}

TEST(FrameScanner, TellsMessagesFromPings) {
  const std::string ping = "\x89\x84mask\x81\x01xx";
  const std::string long_message = "\x82\x7e\x01\x00"s + std::string(256, '\x89');
  FrameScanner scanner;
  for (const auto& [frame, is_message] : {std::pair{ping, false}, {long_message, true}, {ping, false}}) {
    for (const char& byte : frame) ASSERT_EQ(scanner.carries_message({&byte, 1}), is_message);
  }
  EXPECT_TRUE(scanner.carries_message(ping + long_message + ping));
  EXPECT_FALSE(scanner.carries_message(ping + ping));
}

LifeCycle running_since(Time ready, Duration start_took) {
  LifeCycle life{ServerTimes()};
  EXPECT_EQ(life.advance({.held = 1}, ready - start_took), LifeAction::start);
  life.note_granted(ready - start_took);
  life.note_ready(ready);
  return life;
}

TEST(LifeCycle, IsBusyAfterARequestForAsLongAsItsStartTook) {
  const Time now{1h};
  LifeCycle life = running_since(now, 700ms);
  EXPECT_EQ(life.advance({}, now), LifeAction::none);
  EXPECT_EQ(life.next_deadline(now), now + 700ms);
  EXPECT_EQ(life.facts(now + 699ms).state, ServerState::busy);
  EXPECT_EQ(life.facts(now + 700ms).state, ServerState::idle);
}

TEST(LifeCycle, StopsOnlyOnceItsRequestsHaveFinishedAndAStopIsFinal) {
  const Time now{1h};
  LifeCycle life = running_since(now, 1s);
  life.obey(ServerOrder::drain);
  EXPECT_FALSE(life.is_open());
  EXPECT_EQ(life.advance({}, now + 1h), LifeAction::none);
  life.obey(ServerOrder::stop);
  life.obey(ServerOrder::run);
  EXPECT_FALSE(life.is_open());
  EXPECT_EQ(life.advance({.under_way = 1}, now + 2h), LifeAction::none);
  EXPECT_EQ(life.advance({.passive_under_way = 1}, now + 3h), LifeAction::none);
  EXPECT_EQ(life.advance({.passive_under_way = 1}, now + 3h + 2s), LifeAction::stop);
}

TEST(LifeCycle, TheBackOffDoublesUpToAMinute) {
  Time now{1h};
  LifeCycle life{ServerTimes()};
  for (const Duration pause : {1s, 2s, 4s, 8s, 16s, 32s, 60s, 60s}) {
    ASSERT_EQ(life.advance({.held = 1}, now), LifeAction::start);
    life.note_failure(now);
    life.note_exit();
    EXPECT_EQ(life.advance({.held = 1}, now + pause - 1ms), LifeAction::none);
    EXPECT_EQ(life.next_deadline(now), now + pause);
    now += pause;
  }
}

}  // namespace
}  // namespace berth
