#include "programs/serve/gateway.hpp"

#include <algorithm>
#include <cerrno>

#include "base/text.hpp"
#include "programs/serve/tcp.hpp"
#include "queue/queue_paths.hpp"
#include "ui/console.hpp"

namespace berth {

Gateway::Gateway(EventLoop& loop)
    : loop_(loop),
      spool_space_{queue_paths().servers_folder()},
      router_(loop),
      broker_(loop, router_.servers()) {}

Result<> Gateway::apply(ServeSettings settings) {
  if (auto made = make_folder(spool_space_.folder); !made) return made;
  std::vector<Address> wanted;
  if (settings.listen) wanted.push_back(*settings.listen);
  for (const ServerSettings& server : settings.servers) {
    if (server.listen) wanted.push_back(*server.listen);
  }
  const auto is_given_up = [&](const Listener& listener) {
    return std::ranges::count(wanted, listener.address) == 0;
  };
  std::list<Listener> added;
  for (const Address& address : wanted) {
    if (std::ranges::count(listeners_, address, &Listener::address) > 0) continue;
    Listener& listener = added.emplace_back();
    listener.address = listener.bound = address;
    // An edit from 127.0.0.1 to 0.0.0.0 would otherwise find the port taken by this very process.
    for (Listener& old : listeners_) {
      if (is_given_up(old) && old.bound.port == address.port) old.socket.reset();
    }
    if (auto opened = open(listener); !opened) {
      added.clear();
      reopen_listeners();
      return opened;
    }
  }
  router_.apply(std::move(settings));
  listeners_.remove_if(is_given_up);
  for (const Listener& listener : added) announce(listener);
  listeners_.splice(listeners_.end(), added);
  return {};
}

Result<> Gateway::open(Listener& listener) {
  return listen_on(listener.bound).map([&](Fd socket) {
    listener.socket.emplace(loop_, std::move(socket), [this, &listener] { accept_from(listener); });
  });
}

void Gateway::reopen_listeners() {
  for (Listener& listener : listeners_) {
    if (const auto opened = listener.socket ? Result<>() : open(listener); !opened)
      say(opened.error().message);
  }
  listeners_.remove_if([](const Listener& listener) { return !listener.socket; });
}

void Gateway::announce(const Listener& listener) const {
  const bool is_common = router_.settings().listen == listener.address;
  std::vector<std::string> names;
  for (const ServerSettings& server : router_.settings().servers) {
    if (is_common) names.insert(names.end(), server.models.begin(), server.models.end());
    if (server.listen == listener.address) names.push_back(server.launch.name);
  }
  say(formatted("{}{} serves {}", listener.bound.url(), is_common ? "v1" : "", join(names, ", ")));
}

void Gateway::accept_from(Listener& listener) {
  // Each connection may need one more descriptor for its server and one for its spool. Some are left for
  // jobs.
  const auto spare = static_cast<int>(2 * connections_.size() + 64);
  Fd socket = accept_client(listener.socket->descriptor());
  // The next sweep listens again. Until then the loop would only spin.
  if (!socket && is_shortage(errno)) listener.socket->wait_for(false, false);
  if (!socket) return;
  if (connections_.size() < kMaxConnections && !is_among_last_descriptors(socket.get(), spare)) {
    connections_.emplace_back(loop_, std::move(socket), listener.address, router_, spool_space_);
    return;
  }
  const std::string why =
      formatted("{} connections are open, which is the limit; try again later", connections_.size());
  std::string request;
  std::string refusal = Answer::unavailable("queue_full", why).text(false, false);
  receive_into(socket.get(), request);
  send_from(socket.get(), refusal);
}

void Gateway::shut_down(bool at_once) {
  listeners_.clear();
  router_.apply({.token = router_.settings().token});
  for (Server& server : router_.servers()) server.shut_down(at_once);
  if (at_once) connections_.clear();
}

bool Gateway::is_finished() {
  return router_.servers().empty() && std::ranges::all_of(connections_, &Connection::is_idle);
}

void Gateway::reap_children(Time now) {
  for (Server& server : router_.servers()) server.reap(now);
}

Time Gateway::advance(Time now) {
  for (Server& server : router_.servers()) server.advance(now);
  router_.servers().remove_if([](const Server& server) { return server.is_gone(); });
  if (now >= next_sweep_) {
    next_sweep_ = now + std::chrono::seconds(1);
    for (Connection& connection : connections_) connection.check_patience(now);
    for (Listener& listener : listeners_) listener.socket->wait_for(true, false);
  }
  connections_.remove_if([](const Connection& connection) { return connection.is_closed(); });
  broker_.advance(now);
  Time next = std::min(next_sweep_, broker_.next_deadline());
  for (const Server& server : router_.servers()) next = std::min(next, server.next_deadline(now));
  return next;
}

}  // namespace berth
