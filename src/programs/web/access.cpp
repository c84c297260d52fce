#include "programs/web/access.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace berth {
namespace {

constexpr size_t kShortestToken = 16;
constexpr size_t kLongestToken = 256;
constexpr std::string_view kTokenRecipe =
    "make one with `(umask 077; openssl rand -hex 16 > token)`, and add --token-file token";

// Letters, digits and `others` alone.
bool is_made_of(std::string_view text, std::string_view others) {
  return std::ranges::all_of(text, [&](char letter) {
    return (letter >= '0' && letter <= '9') || (letter >= 'a' && letter <= 'z') ||
           (letter >= 'A' && letter <= 'Z') || others.find(letter) != std::string_view::npos;
  });
}

// The Host header without its port, which a tunnel may have changed. Empty if it is malformed.
std::string name_in(std::string_view header) {
  const size_t colon = header.rfind(':');
  if (colon != std::string_view::npos && !header.ends_with(']')) {
    if (!to_integer<std::uint16_t>(header.substr(colon + 1))) return "";
    header = header.substr(0, colon);
  }
  if (header.starts_with('[') && header.ends_with(']')) header = header.substr(1, header.size() - 2);
  return lowercase(header);
}

}  // namespace

Result<Access> Access::make(const Address& address, std::optional<std::string> token,
                            const std::vector<std::string>& names) {
  Access access;
  access.on_loopback_ = is_loopback(address.host);
  if (!token && !access.on_loopback_) {
    return fail(ErrorCode::invalid, "other machines can reach {}, so it needs a token; {}", address.text(),
                kTokenRecipe);
  }
  // It must pass unchanged through a URL, a cookie and a header.
  if (token &&
      (token->size() < kShortestToken || token->size() > kLongestToken || !is_made_of(*token, "-._~"))) {
    return fail(ErrorCode::invalid, "the token is not {} to {} letters, digits or any of -._~; {}",
                kShortestToken, kLongestToken, kTokenRecipe);
  }
  access.token_ = std::move(token);
  access.names_ = {"localhost"};
  for (const std::string& name : names) {
    if (name.empty() || (!is_made_of(name, "-._") && !is_ip_address(name))) {
      return fail(ErrorCode::invalid, "--allow-host: {} is not a host name; give it with no scheme or port",
                  quote(name));
    }
    access.names_.push_back(lowercase(name));
  }
  if (!access.on_loopback_) {
    access.names_.push_back(lowercase(host_name()));
    access.names_.push_back(lowercase(host_name()) + ".local");
  }
  return access;
}

// Any web site can point a name of its own at this machine, and then read the dashboard through its visitor's
// browser. It cannot do that with a bare address.
bool Access::knows_host(std::string_view header) const {
  const std::string name = name_in(header);
  return std::ranges::count(names_, name) > 0 || (on_loopback_ ? is_loopback(name) : is_ip_address(name));
}

// In a time that does not tell how much of it was right.
bool Access::is_token(std::string_view offered) const {
  size_t difference = offered.size() ^ token_->size();
  for (size_t index = 0; index < offered.size(); ++index)
    difference |= static_cast<unsigned char>(offered[index] ^ (*token_)[index % token_->size()]);
  return difference == 0;
}

std::optional<HttpResponse> Access::intercept(const HttpRequest& request,
                                              std::string_view cookie_name) const {
  if (!knows_host(request.host)) {
    return text_response(403,
                         formatted("{} is not a name of this dashboard. If it should be, start `berth web` "
                                   "with --allow-host NAME.",
                                   quote(request.host)));
  }
  if (!token_) return std::nullopt;
  if (request.path == "/" && request.token && is_token(*request.token)) {
    // This takes the token out of the address bar.
    HttpResponse moved = text_response(303, "The dashboard is at ./");
    moved.headers = {
        {"Location", "./"},
        {"Set-Cookie", formatted("{}={}; HttpOnly; SameSite=Lax; Max-Age=2592000", cookie_name, *token_)}};
    return moved;
  }
  constexpr std::string_view kScheme = "bearer ";
  const std::string_view header = request.authorization;
  const bool is_bearer = lowercase(header.substr(0, kScheme.size())) == kScheme;
  if (is_token(is_bearer ? trim(header.substr(kScheme.size())) : request.cookie)) return std::nullopt;
  HttpResponse refused = text_response(
      401,
      "This dashboard needs its token. Open /?token=TOKEN, or send the header Authorization: Bearer TOKEN.");
  refused.headers = {{"WWW-Authenticate", "Bearer realm=\"berth\""}};
  return refused;
}

}  // namespace berth
