// `reserve`, `renew` and `release`: leases with no process behind them.
#include "client/broker_session.hpp"
#include "os/signals.hpp"
#include "programs/berth/booking.hpp"
#include "programs/berth/commands.hpp"
#include "programs/berth/job_choice.hpp"
#include "programs/berth/request_options.hpp"
#include "programs/berth/wait_line.hpp"
#include "ui/console.hpp"

namespace berth {

Result<int> reserve_command(Arguments arguments) {
  Options options(
      "reserve [OPTIONS]",
      "Holds memory for work that berth does not start, and prints the lease's id. The lease ends when\n"
      "it is released or its time to live runs out. With BERTH_LEASE set to it, `berth run` divides it.\n"
      "With --at or --for it is a booking instead: your jobs run in that memory then, and nobody else's do.");
  JobSpec spec;
  Acquire& request = spec.request;
  RequestOptions asked(options, spec, Holder::manual);
  std::optional<Duration> ttl;
  options.option("ttl", "DURATION", "its time to live (default: 24h)", ttl, parse_lifetime);
  BookingOptions booking(options);
  std::optional<Uid> user;
  options.option("user", "NAME", "for an administrator: book it for this user", user, parse_user);
  if (auto words = options.parse(arguments, 0, 0); !words) return fail(std::move(words.error()));
  if (booking.are_given()) {
    if (ttl || request.terms.time_limit != kForever)
      return fail(ErrorCode::invalid,
                  "a booking lasts for the time that --for gives; leave --ttl and --time-limit out");
    if (request.name.empty()) request.name = "booked";
    return asked.finish().and_then(
        [&] { return booking.book({.request = request, .uid = user}, asked.quiet()); });
  }
  if (user) return fail(ErrorCode::invalid, "--user is for a booking; add its length, like --for 2h");
  request.ttl = ttl.value_or(request.ttl);
  // There is no job to end, so a time limit can only end the lease.
  request.ttl = std::min(request.ttl, std::exchange(request.terms.time_limit, kForever));
  if (request.name.empty()) request.name = "reserved";

  const Paths paths = client_paths();
  request.token = new_token(paths.socket);
  auto admission = asked.wait(paths, nullptr);
  if (!admission) return fail(std::move(admission.error()));
  // Nobody could release a lease whose id never came out.
  set_signal_mask(all_signals());
  const LeaseRecord& lease = admission->granted.lease;
  if (auto printed = print(format_lease_id(lease.id) + '\n'); !printed) {
    [[maybe_unused]] const auto released = admission->link.ask<Done>(Release{lease.id});
    return fail(std::move(printed.error()));
  }
  if (!asked.quiet()) {
    say(formatted("{} holds {} on {} for {}", format_lease_id(lease.id),
                  format_bytes(lease.devices.at(0).bytes), device_labels(lease), format_duration(lease.ttl)));
  }
  return 0;
}

Result<int> renew_command(Arguments arguments) {
  Options options("renew ID [--ttl DURATION]", "Starts a reservation's time to live again.");
  options.operands({"LEASE"});
  Renew renew;
  options.option("ttl", "DURATION", "a new time to live (default: the one it has)", renew.ttl,
                 parse_lifetime);
  const auto id =
      options.parse(arguments, 1, 1).and_then([](const auto& words) { return parse_lease_id(words[0]); });
  if (!id) return fail(id.error());
  renew.id = *id;
  return ask_broker<Done>(renew).map([](const Done& done) {
    for (const std::string& notice : done.notices) say("warning: " + notice);
    return 0;
  });
}

Result<int> release_command(Arguments arguments) {
  Options options(
      "release [--force] ID...",
      "Gives back a reservation or a booking, or the lease of a job whose command has ended and left\n"
      "processes behind. Those run on, and their memory becomes foreign.");
  options.operands({"LEASE"});
  bool force = false;
  options.flag("force", "even from a program or job that still runs", force);
  const auto ids = options.parse(arguments, 1, kAnyNumber).and_then(parse_lease_ids);
  if (!ids) return fail(ids.error());
  int status = 0;
  for (const LeaseId id : *ids) {
    if (const auto released = ask_broker<Done>(Release{id, force}); !released)
      status = report(released.error());
  }
  return status;
}

}  // namespace berth
