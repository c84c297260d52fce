// One entry point for libFuzzer, over every parser that berth wrote. The first byte of an input chooses the
// parser, so a seed is a file that starts with that letter. scripts/fuzz runs it; replay.cpp runs the seeds
// without libFuzzer.

#include <cstdint>

#include "base/text.hpp"
#include "programs/replay/trace.hpp"
#include "protocol/board.hpp"
#include "protocol/lines.hpp"
#include "queue/fields.hpp"
#include "queue/param_file.hpp"
#include "queue/sweep.hpp"

namespace berth {
namespace {

void try_messages(std::string_view line) {
  if (const auto message = decode_client_message(line))
    ensure(decode_client_message(encode(*message)).has_value(),
           "a client's message that was read can be sent again");
  std::ignore = decode_broker_message(line);
}

void try_board_entry(std::string_view text) {
  if (const auto entry = parse_entry(text))
    ensure(parse_entry(encode_entry(*entry)).has_value() || encode_entry(*entry).size() > kMaxEntryBytes,
           "an entry that was read can be written again");
}

void try_units(std::string_view text) {
  if (const auto size = parse_size(text))
    ensure(size->amount > 0 && size->amount <= kMaxBytes, "a size is in range");
  if (const auto time = parse_duration(text))
    ensure(*time >= Duration() && *time <= kMaxDuration, "a time is in range");
  std::ignore = parse_array(text);
  std::ignore = parse_jobs({std::string(text)});
  ensure(printable(printable(text)) == printable(text), "printable text stays as it is");
}

void try_input(char parser, std::string_view bytes) {
  if (parser == 'm') try_messages(bytes);
  if (parser == 'b') try_board_entry(bytes);
  if (parser == 'u') try_units(bytes);
  if (parser == 'r') std::ignore = unpack<RunnerRequest>(bytes);
  if (parser == 'f') std::ignore = parse_command_file(bytes, "file");
  if (parser == 'f') std::ignore = parse_param_file(bytes, "{lr}", {{"lr", Commas::decimal}});
  if (parser == 't') std::ignore = replay::parse_trace(bytes);
}

}  // namespace
}  // namespace berth

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer calls it
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  if (!input.empty()) berth::try_input(input[0], input.substr(1));
  return 0;
}
