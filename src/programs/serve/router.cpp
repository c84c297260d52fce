#include "programs/serve/router.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "programs/serve/model_finder.hpp"

namespace berth {

void Router::apply(ServeSettings settings) {
  settings_ = std::move(settings);
  for (Server& server : servers_) server.retire();
  for (const ServerSettings& wanted : settings_.servers) {
    const auto known = std::ranges::find(servers_, wanted.launch.name,
                                         [](const Server& server) { return server.settings().launch.name; });
    if (known == servers_.end()) {
      servers_.emplace_back(loop_, wanted);
    } else {
      known->change(wanted);
    }
  }
}

std::vector<std::string> Router::models() const {
  std::vector<std::string> names;
  for (const ServerSettings& server : settings_.servers)
    names.insert(names.end(), server.models.begin(), server.models.end());
  return names;
}

Route Router::route(const std::optional<std::string>& model) {
  for (Server& server : servers_) {
    if (model && !server.is_retired() && std::ranges::count(server.settings().models, *model) > 0)
      return Destination{&server};
  }
  const std::string names = join(models(), ", ");
  if (!model) {
    return Answer::error(
        400, "model_missing",
        formatted("the request names no model; give \"model\" in its JSON, its form or its query, "
                  "as one of: {}",
                  names));
  }
  return Answer::error(404, "model_not_found",
                       formatted("{} is not a model here; use one of: {}", quote(*model), names));
}

Route Router::route_on_common_address(const HttpHead& request) {
  constexpr std::string_view kOneModel = "/v1/models/";
  const std::string_view path = request.path();
  const bool has_body = request.is_chunked || request.content_length.value_or(0) > 0;
  if (const auto model = model_in_query(request.target)) {
    Route chosen = route(model);
    if (auto* destination = std::get_if<Destination>(&chosen))
      destination->purpose = purpose_of(request, destination->server->settings());
    return chosen;
  }
  if (has_body) return ByModelInBody();
  if (is_health_check(request)) return Answer::healthy();
  if (path == "/v1/models" || path == "/models" || path == kOneModel) return Answer::list_of_models(models());
  if (!path.starts_with(kOneModel)) return route(std::nullopt);
  const std::string model = without_percent_escapes(path.substr(kOneModel.size()));
  const Route chosen = route(model);
  return std::holds_alternative<Answer>(chosen) ? chosen : Answer::about_model(model);
}

Route Router::route(const Address& address, const HttpHead& request) {
  if (settings_.listen == address) return route_on_common_address(request);
  for (Server& server : servers_) {
    if (!server.is_retired() && server.settings().listen == address)
      return Destination{&server, purpose_of(request, server.settings())};
  }
  // A new connection may reach a listener that has taken this one's place.
  Answer gone =
      Answer::unavailable("no_server", formatted("no server has the address {} any more", address.text()));
  gone.ends_connection = true;
  return gone;
}

}  // namespace berth
