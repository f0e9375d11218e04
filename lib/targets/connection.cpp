#include "lib/targets/connection.h"

#include <algorithm>
#include <cstdlib>

#include "base/fail.h"
#include "lib/compile/process.h"
#include "lib/compile/protocol.h"

namespace kiln {

const Chip& Connection::View::chip(std::optional<int> index) const {
  if (!why_not.empty()) fail(ErrorCode::unavailable, "{}", why_not);
  const Device asked = device(index);
  if (asked.index < 0 || asked.index >= std::ssize(chips)) {
    fail(ErrorCode::unavailable, "there is no {}; this process sees {} GPUs", to_string(asked),
         chips.size());
  }
  return chips[asked.index];
}

const Chip* Connection::View::find(std::string_view name) const {
  const auto found = std::ranges::find(chips, name, &Chip::name);
  return found != chips.end() ? &*found : nullptr;
}

Connection::Connection(Setup setup, const RuntimeOptions& options)
    : setup_(std::move(setup)), worker_(options.worker), timeout_(options.compile_timeout) {}

Connection::View Connection::look() try {
  if (opened_) return open();
  const std::string library = setup_.locate();
  if (setup_.started(library)) return open();
  const Survey& seen = survey(library);
  return {.device_kind = device_kind(), .chips = seen.chips, .why_not = seen.why_not};
} catch (const Error&) {
  return open();  // With no driver, this starts nothing and says why.
}

Connection::View Connection::open() {
  std::call_once(once_, [&] {
    try {
      gpus_ = &setup_.start(setup_.locate());
    } catch (const Error& error) {
      why_not_ = explain(error.what());
    }
    opened_ = true;
  });
  if (gpus_ == nullptr) return {.device_kind = device_kind(), .why_not = why_not_};
  return {device_kind(), gpus_->chips(), gpus_->current()};
}

const Connection::Survey& Connection::survey(const std::string& library) {
  std::string settings;
  for (const char* variable : setup_.variables) {
    // To a driver, an empty variable is not an absent one.
    if (const char* value = std::getenv(variable)) {
      settings += fmt::format("{}={}\n", variable, value);
    }
  }
  std::unique_lock lock(mutex_);
  if (const auto known = surveys_.find(settings); known != surveys_.end()) return known->second;
  lock.unlock();
  const worker::Request request{setup_.interface, library, {}, {}};
  const worker::Reply reply = worker::decode_reply(run_worker(worker_, encode(request), timeout_));
  if (reply.error == ErrorCode::worker) throw Error(*reply.error, reply.message);
  lock.lock();
  return surveys_.emplace(settings, Survey{reply.chips, reply.error ? explain(reply.message) : ""})
      .first->second;
}

std::string Connection::explain(std::string_view fault) const {
  return fmt::format("no {} GPU is usable ({}); {}", setup_.vendor, fault, setup_.remedy);
}

}  // namespace kiln
