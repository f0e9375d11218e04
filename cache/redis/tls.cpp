// OpenSSL has locks of its own, which a child must not inherit held. So each call is made under
// `delay_forks`, and none waits for the network.
#include "cache/redis/tls.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>

#include "base/environment.h"
#include "base/fail.h"
#include "base/fork.h"

namespace kiln::cache {
namespace {

std::string openssl_reason() {
  const unsigned long code = ERR_get_error();
  if (ERR_SYSTEM_ERROR(code)) return system_message(ERR_GET_REASON(code));
  const char* reason = ERR_reason_error_string(code);
  return reason != nullptr ? reason : "the connection was closed";
}

void require_tls(bool success) {
  if (!success) fail(ErrorCode::cache, "TLS failed: {}", openssl_reason());
}

/// A wheel's OpenSSL was built for one distribution, and the others keep their authorities
/// elsewhere.
void trust_the_systems_authorities(SSL_CTX* context) {
  require_tls(SSL_CTX_set_default_verify_paths(context) == 1);
  std::error_code ignored;
  if (!environment(X509_get_default_cert_file_env()).empty() ||
      !environment(X509_get_default_cert_dir_env()).empty() ||
      std::filesystem::exists(X509_get_default_cert_dir(), ignored)) {
    return;
  }
  // Of Red Hat, Debian, SUSE and Arch, and their kin.
  for (const char* bundle :
       {"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "/etc/pki/tls/certs/ca-bundle.crt",
        "/etc/ssl/certs/ca-certificates.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (SSL_CTX_load_verify_file(context, bundle) == 1) break;
  }
  ERR_clear_error();
}

void end_session(SSL* session) {
  const auto no_fork = delay_forks();
  if (SSL_is_init_finished(session) != 0) SSL_shutdown(session);  // Or the server logs an error.
  SSL_free(session);
  OPENSSL_thread_stop();
}

}  // namespace

SSL_CTX* Trust::context() {
  const auto no_fork = delay_forks();
  const std::lock_guard lock(mutex_);
  if (context_) return context_.get();
  // Entries are still being sent while the process exits.
  OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr);
  const std::shared_ptr<SSL_CTX> made(SSL_CTX_new(TLS_client_method()), SSL_CTX_free);
  require_tls(made && SSL_CTX_set_min_proto_version(made.get(), TLS1_2_VERSION) == 1);
  SSL_CTX_set_verify(made.get(), SSL_VERIFY_PEER, nullptr);
  if (ca_file_.empty()) {
    trust_the_systems_authorities(made.get());
  } else if (SSL_CTX_load_verify_file(made.get(), ca_file_.c_str()) != 1) {
    fail(ErrorCode::cache, "cannot read PEM certificates from {} (KILN_REMOTE_CA): {}",
         ca_file_.string(), openssl_reason());
  }
  context_ = made;
  return context_.get();
}

TlsStream::TlsStream(int socket, const std::string& host, Trust& trust,
                     std::chrono::milliseconds timeout)
    : socket_(socket), timeout_(timeout) {
  fcntl(socket, F_SETFL, fcntl(socket, F_GETFL) | O_NONBLOCK);
  SSL_CTX* context = trust.context();
  {
    const auto no_fork = delay_forks();
    SSL* session = SSL_new(context);
    require_tls(session != nullptr);
    session_.reset(session, end_session);
    require_tls(SSL_set_fd(session, socket) == 1);
    // An address is no name, and must not be sent as one.
    if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(session), host.c_str()) != 1) {
      require_tls(SSL_set1_host(session, host.c_str()) == 1 &&
                  SSL_set_tlsext_host_name(session, host.c_str()) == 1);
    }
  }
  complete([&] { return SSL_connect(session_.get()); });
}

void TlsStream::write(std::string_view bytes) {
  std::size_t written = 0;
  complete([&] { return SSL_write_ex(session_.get(), bytes.data(), bytes.size(), &written); });
}

std::string TlsStream::read() {
  std::string bytes(SSL3_RT_MAX_PLAIN_LENGTH, 0);
  bytes.resize(complete([&] { return SSL_read(session_.get(), bytes.data(), int(bytes.size())); }));
  return bytes;
}

int TlsStream::complete(const std::function<int()>& call) {
  while (true) {
    auto no_fork = delay_forks();
    ERR_clear_error();
    const int result = call();
    if (result > 0) return result;
    const int need = SSL_get_error(session_.get(), result);
    if (const long verdict = SSL_get_verify_result(session_.get()); verdict != X509_V_OK) {
      fail(ErrorCode::cache,
           "its certificate is refused: {}. It must be for the URL's host, and from an authority "
           "of the system's or in the file KILN_REMOTE_CA",
           X509_verify_cert_error_string(verdict));
    }
    require_tls(need == SSL_ERROR_WANT_READ || need == SSL_ERROR_WANT_WRITE);
    no_fork.unlock();

    pollfd ready{socket_, short(need == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT), 0};
    if (poll(&ready, 1, int(timeout_.count())) != 0) continue;
    fail(ErrorCode::cache, "no answer in {} ms{}", timeout_.count(),
         SSL_is_init_finished(session_.get()) != 0 ? "" : " to the TLS handshake");
  }
}

}  // namespace kiln::cache
