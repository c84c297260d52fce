#pragma once

#include <list>
#include <variant>

#include "programs/serve/server.hpp"

namespace berth {

struct Destination {
  Server* server = nullptr;
  Purpose purpose = Purpose::work;
};
/// The body has to be read, since it names the model.
struct ByModelInBody {};
using Route = std::variant<Answer, Destination, ByModelInBody>;

/// Has the servers and the settings in force, and says where each request goes.
class Router {
 public:
  explicit Router(EventLoop& loop) : loop_(loop) {}

  /// A server keeps its requests and its job as long as it keeps its name.
  void apply(ServeSettings settings);
  [[nodiscard]] const ServeSettings& settings() const { return settings_; }
  /// This includes those that have left the settings, and are finishing their requests.
  [[nodiscard]] std::list<Server>& servers() { return servers_; }

  [[nodiscard]] Route route(const Address& address, const HttpHead& request);
  /// For a request to the common address.
  [[nodiscard]] Route route(const std::optional<std::string>& model);

 private:
  [[nodiscard]] Route route_on_common_address(const HttpHead& request);
  [[nodiscard]] std::vector<std::string> models() const;

  EventLoop& loop_;
  ServeSettings settings_;
  std::list<Server> servers_;
};

}  // namespace berth
