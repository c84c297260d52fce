// The measurements that Python would be too slow to take. Each prints numbers, one a line.
//
//   bench_probe spawn ROUNDS COMMAND... [:: COMMAND...]...   median ns of each, run in turn
//   bench_probe cycle ROUNDS DEPTH    ns for each lease and release, with DEPTH requests under way at a time
//   bench_probe pressure ROUNDS    ps for each pressure check that leaves the level as it is
//   bench_probe release ROUNDS WAITERS    median ns from a release to the next waiter's grant
#include <sys/wait.h>

#include <cstdio>
#include <span>
#include <stdexcept>

#include "base/text.hpp"
#include "berth/pressure.hpp"
#include "client/broker_session.hpp"
#include "os/clock.hpp"
#include "os/spawn.hpp"

namespace berth {
namespace {

void print(Duration duration) { std::printf("%lld\n", static_cast<long long>(duration.count())); }

Duration median(std::vector<Duration> samples) {
  std::ranges::sort(samples);
  return samples.at(samples.size() / 2);
}

void time_commands(size_t rounds, std::span<const std::string> words) {
  std::vector<Spawn> commands(1);
  for (const std::string& word : words) {
    if (word == "::") commands.emplace_back();
    if (word != "::") commands.back().arguments.push_back(word);
  }
  for (Spawn& command : commands)
    command = {command.arguments.at(0), command.arguments, Environment::inherited()};
  std::vector<std::vector<Duration>> samples(commands.size());
  for (size_t turn = 0; turn < rounds * commands.size(); ++turn) {
    const Time began = monotonic_now();
    int status = 0;
    waitpid(spawn(commands[turn % commands.size()]).value(), &status, 0);
    if (status != 0) throw std::runtime_error("a command failed");
    samples[turn % commands.size()].push_back(monotonic_now() - began);
  }
  for (const auto& times : samples) print(median(times));
}

class Client {
 public:
  void ask_for(Bytes bytes) {
    send(Acquire{.token = ++last_token_, .name = "bench", .terms = {.size = Size::of_bytes(bytes)}});
  }
  void send(const ClientMessage& message) {
    if (!link_.send(message)) throw std::runtime_error("the broker hung up");
  }

  // Takes up offers on the way.
  template <typename Wanted>
  Wanted await() {
    for (;;) {
      BrokerMessage message = link_.receive(monotonic_now() + kBrokerTimeout).value().value();
      if (auto* wanted = std::get_if<Wanted>(&message)) return std::move(*wanted);
      if (const auto* offer = std::get_if<Offer>(&message)) send(Accept{offer->id});
      if (const auto* refused = std::get_if<Refused>(&message))
        throw std::runtime_error(refused->error.message);
    }
  }

 private:
  BrokerLink link_ = connect_briefly().value();
  Token last_token_ = 0;
};

void time_cycles(size_t rounds, size_t depth) {
  Client client;
  const Time began = monotonic_now();
  for (size_t asked = 0; asked < depth; ++asked) client.ask_for(kMiB);
  for (size_t round = 0; round < rounds; ++round) {
    client.send(Finish{client.await<Granted>().lease.id});
    if (round + depth < rounds) client.ask_for(kMiB);
  }
  print((monotonic_now() - began) / rounds);
}

// Every request is a different size, and over half the card, so each release lets exactly one in.
void time_releases(size_t rounds, size_t waiters) {
  Client client;
  Bytes size = 13 * kGiB;
  const auto add_waiter = [&] {
    client.ask_for(size += 4096);
    client.await<Waiting>();
  };
  client.ask_for(size);
  LeaseId held = client.await<Granted>().lease.id;
  for (size_t count = 0; count < waiters; ++count) add_waiter();
  std::vector<Duration> samples;
  for (size_t round = 0; round < rounds; ++round) {
    const Time began = monotonic_now();
    client.send(Finish{held});
    held = client.await<Granted>().lease.id;
    samples.push_back(monotonic_now() - began);
    add_waiter();
  }
  print(median(samples));
}

void time_pressure_checks(size_t rounds) {
  PressureMonitor monitor(24 * kGiB);
  const Time began = monotonic_now();
  for (size_t round = 0; round < rounds; ++round) {
    if (monitor.update(round % kGiB) != Pressure::normal) throw std::runtime_error("the level changed");
  }
  print((monotonic_now() - began) * 1000 / rounds);
}

}  // namespace
}  // namespace berth

int main(int count, char** arguments) try {
  using namespace berth;
  const std::vector<std::string> words(arguments, arguments + count);
  const auto number = [&](size_t index) { return to_integer<size_t>(words.at(index)).value(); };
  if (words.at(1) == "spawn") time_commands(number(2), std::span(words).subspan(3));
  if (words.at(1) == "cycle") time_cycles(number(2), number(3));
  if (words.at(1) == "pressure") time_pressure_checks(number(2));
  if (words.at(1) == "release") time_releases(number(2), number(3));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench_probe: %s\n", error.what());
  return 1;
}
