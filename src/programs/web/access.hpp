#pragma once

#include "os/paths.hpp"
#include "programs/web/http.hpp"
#include "ui/address.hpp"

namespace berth {

/// Whether a Host header names this machine in a way that no other machine can.
[[nodiscard]] bool names_loopback(std::string_view host_header);

/// Who may look.
class Access {
 public:
  /// `names` are further host names that the dashboard is reached by, in lower case. Off loopback, no token
  /// is an error.
  [[nodiscard]] static Result<Access> make(const Address& address, std::optional<std::string> token,
                                           const std::vector<std::string>& names);

  /// The answer, if the request goes no further.
  [[nodiscard]] std::optional<HttpResponse> intercept(const HttpRequest& request,
                                                      std::string_view cookie_name) const;
  [[nodiscard]] bool has_token() const { return token_.has_value(); }

 private:
  [[nodiscard]] bool knows_host(std::string_view header) const;
  [[nodiscard]] std::optional<HttpResponse> check_local_user(const Visitor& visitor) const;
  [[nodiscard]] std::string cookie_for(const HttpRequest& request, std::string_view cookie_name,
                                       std::int64_t expires) const;
  [[nodiscard]] bool has_own_cookie(const HttpRequest& request, std::string_view cookie_name) const;

  /// The broker that served this process when it started.
  Paths broker_ = client_paths();
  bool on_loopback_ = true;
  std::optional<std::string> token_;
  std::vector<std::string> names_;
};

}  // namespace berth
