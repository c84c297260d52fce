#include "ui/access_token.hpp"

#include <algorithm>
#include <cerrno>

#include "base/plain_text.hpp"
#include "base/text.hpp"
#include "ui/address.hpp"

namespace berth {
namespace {

constexpr size_t kShortestToken = 16;
constexpr size_t kLongestToken = 256;

// Letters, digits and `others` alone.
bool is_made_of(std::string_view text, std::string_view others) {
  return std::ranges::all_of(text, [&](char letter) {
    return (letter >= '0' && letter <= '9') || (letter >= 'a' && letter <= 'z') ||
           (letter >= 'A' && letter <= 'Z') || others.find(letter) != std::string_view::npos;
  });
}

}  // namespace

Result<std::string> read_access_token(std::string_view path) {
  if (const auto text = read_file(std::string(path))) return std::string(trim(plain_text(*text)));
  const std::string cause = errno_text(errno);
  return fail(ErrorCode::invalid, "cannot read {}: {}; name a file that holds the token", quote(path), cause);
}

Result<> check_access_token(std::string_view token) {
  if (token.size() >= kShortestToken && token.size() <= kLongestToken && is_made_of(token, "-._~")) return {};
  return fail(ErrorCode::invalid,
              "the token is not {} to {} letters, digits or any of -._~; make one with `{}`", kShortestToken,
              kLongestToken, kMakeTokenCommand);
}

bool is_secret(std::string_view offered, std::string_view secret) {
  size_t difference = offered.size() ^ secret.size();
  for (size_t index = 0; index < offered.size(); ++index)
    difference |= static_cast<unsigned char>(offered[index] ^ secret[index % secret.size()]);
  return difference == 0;
}

std::optional<std::string_view> credentials_in(std::string_view header, std::string_view scheme) {
  const size_t space = header.find(' ');
  if (space == std::string_view::npos || lowercase(header.substr(0, space)) != scheme) return std::nullopt;
  return trim(header.substr(space));
}

Result<std::string> parse_host_name(std::string_view name) {
  if (!name.empty() && (is_made_of(name, "-._") || is_ip_address(std::string(name)))) return lowercase(name);
  return fail(ErrorCode::invalid, "{} is not a host name; give it with no scheme or port", quote(name));
}

}  // namespace berth
