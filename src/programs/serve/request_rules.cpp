#include "programs/serve/request_rules.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "job/shell_line.hpp"
#include "ui/access_token.hpp"

namespace berth {
namespace {

bool only_reads(const HttpHead& request) { return request.method == "GET" || request.method == "HEAD"; }

// Whether the URL of an Origin or a Referer is on this host and port.
bool is_on_host(std::string_view url, std::string_view host) {
  const size_t start = url.find("://");
  if (start == std::string_view::npos) return false;
  url.remove_prefix(start + 3);
  return url.substr(0, url.find('/')) == host;
}

// A tab that was left open connects its WebSocket again as soon as that is closed, and then fetches its
// state. Opening or reloading the page asks for HTML, and pressing a button posts, so those are work.
bool is_from_own_page(const HttpHead& request) {
  const std::string_view host = request.header("host");
  return only_reads(request) && request.header("user-agent").starts_with("Mozilla/") &&
         !request.header("accept").starts_with("text/html") &&
         (is_on_host(request.header("origin"), host) || is_on_host(request.header("referer"), host));
}

// Any web site can point a name of its own at this machine, and then use the servers through its visitor's
// browser. It cannot do that with a bare address, nor without the token.
std::optional<Answer> check_host(const HttpHead& request, const ServeSettings& settings) {
  const std::string_view header = request.header("host");
  const std::string name = name_in_host_header(header);
  if (header.empty() || name == "localhost" || is_ip_address(name) ||
      std::ranges::count(settings.allowed_hosts, name) > 0)
    return std::nullopt;
  return Answer::error(
      403, "unknown_host",
      formatted("{} is not a name of this address; if it should be, add it to allow_hosts, or use "
                "--allow-host",
                quote(header)));
}

// A browser can only be made to ask for a password, so the token is taken as that too.
bool is_authorized_by(std::string_view header, std::string_view token) {
  if (const auto bearer = credentials_in(header, "bearer")) return is_secret(*bearer, token);
  const std::string login = decode_base64(credentials_in(header, "basic").value_or(""));
  return is_secret(std::string_view(login).substr(login.find(':') + 1), token);
}

// Before a page of another site may send the token, its browser asks without it.
Answer allow_other_sites(const HttpHead& request) {
  return {200, "{}",
          formatted("Access-Control-Allow-Methods: *\r\nAccess-Control-Allow-Headers: {}\r\n",
                    printable(request.header("access-control-request-headers")))};
}

}  // namespace

bool is_health_check(const HttpHead& request) {
  // The `ollama` command asks this before all that it does.
  if (request.method == "HEAD" && request.path() == "/") return true;
  return only_reads(request) && !request.asks_for_websocket() &&
         is_among(request.path(), {"/health", "/healthz", "/healthcheck", "/livez", "/readyz", "/ping"});
}

Purpose purpose_of(const HttpHead& request, const ServerSettings& server) {
  if (is_health_check(request)) return Purpose::health_check;
  const std::string_view path = request.path();
  const bool is_passive = is_from_own_page(request) || (only_reads(request) && path == "/metrics") ||
                          std::ranges::count(server.passive_paths, path) > 0;
  return is_passive ? Purpose::background : Purpose::work;
}

std::optional<Answer> check_access(HttpHead& request, const ServeSettings& settings) {
  if (!settings.token) return check_host(request, settings);
  const bool is_in_authorization = is_authorized_by(request.header("authorization"), *settings.token);
  const bool is_in_api_key = is_secret(request.header("x-api-key"), *settings.token);
  if (is_in_authorization) request.remove_header("authorization");
  if (is_in_api_key) request.remove_header("x-api-key");
  if (is_in_authorization || is_in_api_key) return std::nullopt;
  if (request.method == "OPTIONS") return allow_other_sites(request);
  Answer refusal =
      Answer::error(401, "invalid_api_key",
                    "this address needs its token; give it as the API key, or in a browser as the password");
  refusal.headers = "WWW-Authenticate: Basic realm=\"berth\"\r\n";
  return refusal;
}

}  // namespace berth
