#include "cache/redis/address.h"

#include <charconv>
#include <optional>

#include "base/fail.h"
#include "base/text.h"

namespace kiln::cache {
namespace {

[[noreturn]] void reject_url(std::string_view fault) {
  reject("KILN_REMOTE {}; its form is redis[s]://[[user:]password@]host[:port][/database]", fault);
}

std::optional<int> url_number(std::string_view text, int most, int base = 10) {
  unsigned value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base);
  if (error != std::errc() || end != text.end() || value > unsigned(most)) return std::nullopt;
  return int(value);
}

/// A '%' that starts no escape stands for itself.
std::string percent_decoded(std::string_view text) {
  std::string result;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool escape = text[i] == '%' && i + 2 < text.size();
    const auto byte = escape ? url_number(text.substr(i + 1, 2), 255, 16) : std::nullopt;
    result += byte ? char(*byte) : text[i];
    if (byte) i += 2;
  }
  return result;
}

}  // namespace

Address Address::parse(std::string_view url, const std::filesystem::path& ca_file) {
  if (url.empty()) reject_url("is not set");
  auto [scheme_text, rest] = cut(trimmed(url), ':');
  const std::string scheme = lowered(scheme_text);
  const bool tls = scheme == "rediss" || scheme == "valkeys";
  if ((!tls && scheme != "redis" && scheme != "valkey") || !rest.starts_with("//")) {
    reject_url("does not start with redis://, rediss://, valkey:// or valkeys://");
  }
  rest.remove_prefix(2);
  // Whoever set it believes that the password is not sent in the clear.
  if (!tls && !ca_file.empty()) reject_url("lacks the rediss:// that KILN_REMOTE_CA is for");

  Address address;
  if (tls) address.tls = std::make_shared<Trust>(ca_file);
  // The last, so that a password need not have its own escaped.
  if (const std::size_t at = rest.rfind('@'); at != std::string_view::npos) {
    const std::string_view login = rest.substr(0, at);
    const auto [user, password] = cut(login, ':');
    const bool password_alone = user.size() == login.size();
    address.user = password_alone ? "" : percent_decoded(user);
    address.password = percent_decoded(password_alone ? login : password);
    rest.remove_prefix(at + 1);
  }

  const auto [place, database] = cut(rest, '/');
  const bool ipv6 = place.starts_with('[');
  auto [host, port] = ipv6 ? cut(place.substr(1), ']') : cut(place, ':');
  if (ipv6 && port.starts_with(':')) port.remove_prefix(1);
  address.host = lowered(host);
  if (host.empty() || address.host.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-_:") !=
                          std::string::npos) {
    reject_url("has no valid host");
  }
  if (!port.empty()) address.port = url_number(port, 65535).value_or(0);
  if (address.port == 0) reject_url("has a port that is not a number from 1 to 65535");
  if (!database.empty()) address.database = url_number(database, INT32_MAX).value_or(-1);
  if (address.database < 0) reject_url("has a database that is not a number");
  return address;
}

std::string Address::shown() const {
  const bool ipv6 = host.find(':') != std::string::npos;
  return fmt::format("{}://{}:{}/{}", tls ? "rediss" : "redis", ipv6 ? "[" + host + "]" : host,
                     port, database);
}

}  // namespace kiln::cache
