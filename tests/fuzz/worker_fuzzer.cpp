// The messages between the library and kiln-compile.
#include "lib/compile/protocol.h"
#include "tests/fuzz/fuzz.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace kiln;
  const auto check = [&](auto decode) {
    auto message =
        fuzz::unless_refused(ErrorCode::worker, [&] { return decode(fuzz::as_text(data, size)); });
    if (message) {
      const std::string bytes = encode(*message);
      fuzz::require(encode(decode(bytes)) == bytes, "a message survives being sent again");
    }
    return message;
  };
  check(worker::decode_request);
  if (const auto reply = check(worker::decode_reply); reply && reply->error) {
    fuzz::require(name(*reply->error) != "invalid", "an error has a code that exists");
  }
  return 0;
}
