// TLS for the remote tier, by OpenSSL: not every hiredis has it. Failures throw `ErrorCode::cache`.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

struct ssl_ctx_st;
struct ssl_st;

namespace kiln::cache {

/// The authorities that may vouch for a server. They are read once, when first needed.
class Trust {
 public:
  /// With no file, they are the system's.
  explicit Trust(std::filesystem::path ca_file) : ca_file_(std::move(ca_file)) {}

  ssl_ctx_st* context();

 private:
  std::filesystem::path ca_file_;
  std::mutex mutex_;
  std::shared_ptr<ssl_ctx_st> context_;
};

/// A session on a connected socket, which must outlive it. Its thread must block SIGPIPE.
class TlsStream {
 public:
  /// Throws unless the server has a certificate for `host`, from one of those authorities.
  TlsStream(int socket, const std::string& host, Trust& trust, std::chrono::milliseconds timeout);

  void write(std::string_view bytes);
  /// At least one byte.
  std::string read();

 private:
  /// Repeats a call of OpenSSL's until it has no more need to wait, and returns its result.
  int complete(const std::function<int()>& call);

  int socket_;
  std::chrono::milliseconds timeout_;
  std::shared_ptr<ssl_st> session_;
};

}  // namespace kiln::cache
