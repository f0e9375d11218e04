#include <array>
#include <exception>
#include <new>

#include "lib/c/boundary.h"

namespace kiln::c {
namespace {

/// Holding the exception keeps its message alive with no copy, which could itself fail.
struct LastError {
  std::exception_ptr owner;
  const char* message = "";
  const char* argument = "";
};

thread_local LastError last_error;

kiln_status remember(kiln_status status, const char* message, const char* argument = "") {
  last_error = {std::current_exception(), message, argument};
  return status;
}

kiln_status status_of(ErrorCode code) {
  switch (code) {
    case ErrorCode::invalid_argument: return KILN_ERROR_INVALID_ARGUMENT;
    case ErrorCode::layout: return KILN_ERROR_LAYOUT;
    case ErrorCode::unavailable: return KILN_ERROR_UNAVAILABLE;
    case ErrorCode::compile: return KILN_ERROR_COMPILE;
    case ErrorCode::worker: return KILN_ERROR_WORKER;
    case ErrorCode::driver: return KILN_ERROR_DRIVER;
    case ErrorCode::cache: return KILN_ERROR_CACHE;
    case ErrorCode::not_cached: return KILN_ERROR_NOT_CACHED;
  }
  return KILN_ERROR_INTERNAL;
}

}  // namespace

kiln_status record_failure() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return remember(status_of(error.code()), error.what(), error.argument());
  } catch (const Cancelled& error) {
    return remember(KILN_ERROR_CANCELLED, error.what());
  } catch (const std::bad_alloc&) {
    return remember(KILN_ERROR_OUT_OF_MEMORY, "the host is out of memory");
  } catch (const std::exception& error) {
    return remember(KILN_ERROR_INTERNAL, error.what());
  } catch (...) {
    return remember(KILN_ERROR_INTERNAL, "an exception of an unknown type was thrown");
  }
}

}  // namespace kiln::c

const char* kiln_last_error() { return kiln::c::last_error.message; }

const char* kiln_last_error_argument() { return kiln::c::last_error.argument; }

const char* kiln_status_name(kiln_status status) {
  static constexpr std::array names{
      "ok",    "invalid_argument", "layout",        "unavailable", "compile",  "worker", "driver",
      "cache", "not_cached",       "out_of_memory", "cancelled",   "internal", "pending"};
  return std::size_t(status) < names.size() ? names[status] : "unknown";
}
