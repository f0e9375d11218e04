#include "lib/compile/protocol.h"

#include <nlohmann/json.hpp>

#include "base/fail.h"

namespace kiln {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Header, path, text)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Source, entry, text, headers)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Resources, registers, spill_bytes, shared_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Binary, code, resources, log)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Chip, name, shared_memory, driver)

namespace worker {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Request, compiler, library, options, source)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Reply, message, version, binary)

namespace {

using Json = nlohmann::json;

constexpr int protocol_version = 1;

std::string to_bytes(Json message) {
  message["protocol"] = protocol_version;
  std::string bytes;
  Json::to_msgpack(message, bytes);
  return bytes;
}

/// Refuses what no message holds and the library would trip on: its parser recurses into list after
/// list, and it casts any float to the integer that is asked for.
class Screen : public nlohmann::detail::json_sax_acceptor<Json> {
 public:
  bool number_float(double /*value*/, const std::string& /*text*/) { return false; }
  bool start_array(std::size_t /*size*/) { return ++depth_ <= 8; }
  bool start_object(std::size_t size) { return start_array(size); }
  bool end_array() { return --depth_ >= 0; }
  bool end_object() { return end_array(); }

 private:
  int depth_ = 0;
};

template <class Read>
auto from_bytes(std::string_view bytes, Read read) {
  try {
    if (Screen screen; !Json::sax_parse(bytes, &screen, Json::input_format_t::msgpack)) {
      fail(ErrorCode::worker, "a message of kiln-compile is malformed");
    }
    const Json message = Json::from_msgpack(bytes);
    if (message.at("protocol") != protocol_version) {
      fail(ErrorCode::worker, "kiln-compile and libkiln are of different releases");
    }
    return read(message);
  } catch (const Json::exception& error) {
    fail(ErrorCode::worker, "a message of kiln-compile is malformed: {}", error.what());
  }
}

}  // namespace

std::string encode(const Request& request) { return to_bytes(request); }

std::string encode(const Reply& reply) {
  Json message = reply;
  if (!reply.chips.empty()) message["chips"] = reply.chips;
  if (reply.error) message["error"] = *reply.error;
  return to_bytes(message);
}

Request decode_request(std::string_view bytes) {
  return from_bytes(bytes, [](const Json& message) { return message.get<Request>(); });
}

Reply decode_reply(std::string_view bytes) {
  return from_bytes(bytes, [](const Json& message) {
    auto reply = message.get<Reply>();
    if (message.contains("chips")) message["chips"].get_to(reply.chips);
    if (!message.contains("error")) return reply;
    // The message is still worth showing if its code is none that a worker gives.
    const auto code = message["error"].get<std::uint64_t>();
    reply.error = code <= std::uint64_t(ErrorCode::worker) ? ErrorCode(code) : ErrorCode::worker;
    return reply;
  });
}

}  // namespace worker
}  // namespace kiln
