#include "programs/web/access.hpp"

#include <gnutls/crypto.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <ctime>

#include "base/text.hpp"
#include "os/paths.hpp"
#include "ui/access_token.hpp"

namespace berth {
namespace {

constexpr std::int64_t kCookieSeconds = std::int64_t{30} * 86'400;

std::string token_recipe() {
  return formatted("make one with `{}`, and add --token-file token", kMakeTokenCommand);
}

// BERTH_SOCKET can name a system broker too, and then the socket's mode tells.
bool is_open_to_all(const Paths& broker) {
  struct stat socket {};
  return broker.socket == client_paths().socket &&
         (broker.scope == Paths::Scope::system ||
          (stat(broker.socket.c_str(), &socket) == 0 && (socket.st_mode & S_IWOTH) != 0));
}

}  // namespace

Result<Access> Access::make(const Address& address, std::optional<std::string> token,
                            const std::vector<std::string>& names) {
  Access access;
  access.on_loopback_ = is_loopback(address.host);
  if (!token && !access.on_loopback_) {
    return fail(ErrorCode::invalid, "other machines can reach {}, so it needs a token; {}", address.text(),
                token_recipe());
  }
  if (auto checked = token ? check_access_token(*token) : Result<>(); !checked) return fail(checked.error());
  access.token_ = std::move(token);
  access.names_ = {"localhost"};
  access.names_.insert(access.names_.end(), names.begin(), names.end());
  if (!access.on_loopback_) {
    access.names_.push_back(lowercase(host_name()));
    access.names_.push_back(lowercase(host_name()) + ".local");
  }
  return access;
}

// Any web site can point a name of its own at this machine, and then read the dashboard through its visitor's
// browser. It cannot do that with a bare address.
bool Access::knows_host(std::string_view header) const {
  const std::string name = name_in_host_header(header);
  return std::ranges::count(names_, name) > 0 || (on_loopback_ ? is_loopback(name) : is_ip_address(name));
}

bool names_loopback(std::string_view host_header) {
  const std::string name = name_in_host_header(host_header);
  return name == "localhost" || is_loopback(name);
}

// The page shows no more than the broker's socket would.
std::optional<HttpResponse> Access::check_local_user(const Visitor& visitor) const {
  if (visitor.uid == geteuid() || is_open_to_all(broker_)) return std::nullopt;
  return text_response(
      403, formatted("This dashboard shows one user's own broker, and {}. To let others look, its "
                     "owner must give it a token: {}.",
                     visitor.uid ? "this connection is another user's"
                                 : "the kernel does not say whose this connection is",
                     token_recipe()));
}

// A browser sends a cookie to all of a host's ports, and so to other users' servers. This one does not reveal
// the token, and is signed for this port and this visitor, so whoever else receives it cannot use it.
std::string Access::cookie_for(const HttpRequest& request, std::string_view cookie_name,
                               std::int64_t expires) const {
  const Visitor& visitor = request.visitor;
  const std::string facts =
      formatted("{}\n{}\n{}\n{}\n{}\n{}", expires, cookie_name, lowercase(request.host), visitor.address,
                visitor.uid ? std::to_string(*visitor.uid) : "", request.forwarded_for);
  std::array<unsigned char, 32> signature{};
  const int status = gnutls_hmac_fast(GNUTLS_MAC_SHA256, token_->data(), token_->size(), facts.data(),
                                      facts.size(), signature.data());
  ensure(status == 0, "GnuTLS has SHA-256");
  std::string cookie = formatted("{}.", expires);
  for (const unsigned byte : signature) cookie += formatted("{:02x}", byte);
  return cookie;
}

bool Access::has_own_cookie(const HttpRequest& request, std::string_view cookie_name) const {
  const std::string_view cookie = request.cookie;
  const std::int64_t expires = to_integer<std::int64_t>(cookie.substr(0, cookie.find('.'))).value_or(0);
  return expires > time(nullptr) && is_secret(cookie, cookie_for(request, cookie_name, expires));
}

std::optional<HttpResponse> Access::intercept(const HttpRequest& request,
                                              std::string_view cookie_name) const {
  if (!knows_host(request.host)) {
    return text_response(403,
                         formatted("{} is not a name of this dashboard. If it should be, start `berth web` "
                                   "with --allow-host NAME.",
                                   quote(request.host)));
  }
  if (!token_) return check_local_user(request.visitor);
  if (request.path == "/" && request.token && is_secret(*request.token, *token_)) {
    // This takes the token out of the address bar.
    HttpResponse moved = text_response(303, "The dashboard is at ./");
    moved.headers = {
        {"Location", "./"},
        {"Set-Cookie",
         formatted("{}={}; HttpOnly; SameSite=Lax; Max-Age={}", cookie_name,
                   cookie_for(request, cookie_name, time(nullptr) + kCookieSeconds), kCookieSeconds)}};
    return moved;
  }
  const auto bearer = credentials_in(request.authorization, "bearer");
  if (bearer ? is_secret(*bearer, *token_) : has_own_cookie(request, cookie_name)) return std::nullopt;
  HttpResponse refused = text_response(
      401,
      "This dashboard needs its token. Open /?token=TOKEN, or send the header Authorization: Bearer TOKEN.");
  refused.headers = {{"WWW-Authenticate", "Bearer realm=\"berth\""}};
  return refused;
}

}  // namespace berth
