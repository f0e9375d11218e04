// What the library and `kiln-compile` say to each other: one request, one reply, in MessagePack.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/error.h"
#include "kiln/target.h"
#include "lib/compile/chip.h"

namespace kiln::worker {

/// Lies beside the worker. It has Clang within it, or else needs Clang's shared library.
inline constexpr std::string_view clang_module = "kiln-compile-clang.so";

/// The request comes on standard input. The reply has a descriptor of its own, since compilers
/// print.
inline constexpr int reply_descriptor = 3;

struct Request {
  /// "nvrtc", "hiprtc", "corex" or "clang". Or, to ask for the chips that a driver sees,
  /// "nvidia-driver", "amd-driver" or "iluvatar-driver".
  std::string compiler;
  std::string library;
  std::vector<std::string> options;
  Source source;  ///< With no text, only the version is asked for.
};

struct Reply {
  std::optional<ErrorCode> error{};
  std::string message{};
  std::string version{};
  Binary binary{};
  std::vector<Chip> chips{};
};

std::string encode(const Request& request);
std::string encode(const Reply& reply);

// These throw `ErrorCode::worker` for anything that `encode` of this release did not write.
Request decode_request(std::string_view bytes);
Reply decode_reply(std::string_view bytes);

}  // namespace kiln::worker
