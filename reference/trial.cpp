#include "reference/trial.h"

#include <cstring>
#include <utility>

#include "kiln/runtime.h"

namespace kiln::reference {
namespace {

/// NaN, so that a read of what no kernel wrote shows in the result.
void spoil(const Buffer& buffer) {
  buffer.upload(Call::Block(buffer.size(), std::byte{0xff}).data());
}

Buffer uploaded(const std::shared_ptr<Context>& context, const std::vector<std::int64_t>& values) {
  const Buffer buffer(context, values.size() * sizeof(values[0]));
  buffer.upload(values.data());
  return buffer;
}

}  // namespace

Trial::Trial(Kernel kernel, const Call& call) : kernel_(std::move(kernel)) {
  const std::shared_ptr<Context>& context = kernel_.context();
  std::vector<void*> starts;
  for (const Call::Block& block : call.blocks()) {
    starts.push_back(buffers_.emplace_back(context, block.size()).data());
  }
  upload(call);
  arguments_ = call.moved_to(starts, context->device());
  if (call.by_slot) write_by_slot(call);
  if (call.scheduled) {
    schedule_ = Buffer(context, kernel_.schedule_size({.batch = arguments_.cache_lens.shape[0],
                                                       .q_tokens = arguments_.q.shape[0]}));
    spoil(schedule_);
    arguments_.schedule = kernel_.schedule(arguments_, {schedule_.data(), schedule_.size()});
  }
  if (call.mapped) kernel_.map_blocks(arguments_);
  workspace_ = Buffer(context, kernel_.workspace_size_for(arguments_));
  arguments_.workspace = {workspace_.data(), workspace_.size()};
  spoil(workspace_);
}

void Trial::write_by_slot(const Call& call) {
  std::vector<std::int64_t> slots(call.arguments.q.shape[0], -1), lengths;
  for (const Sequence& s : sequences_of(call)) {
    lengths.push_back(s.kv_len);
    for (std::int64_t token = 0; token < s.q_len; ++token) {
      slots[s.q_start + token] = slot_of(call, s, s.position(token));
    }
  }
  Arguments& a = arguments_;
  const bool divides = call.dtype != DType::fp8;
  Write& write = write_.emplace(
      Write{get_write_kernel(call.shape, call.dtype, {.target = kernel_.target().name}),
            {},
            uploaded(kernel_.context(), slots),
            uploaded(kernel_.context(), lengths)});
  write.arguments = {.k = std::exchange(a.k_new, {}),
                     .v = std::exchange(a.v_new, {}),
                     .k_cache = a.k,
                     .v_cache = a.v,
                     .slots = write.slots.tensor(DType::int64, {std::ssize(slots)}),
                     .k_scale = divides ? a.k_scale : Scale{},
                     .v_scale = divides ? a.v_scale : Scale{},
                     .k_group_scales = a.k_group_scales,
                     .v_group_scales = a.v_group_scales,
                     .k_tail = a.k_tail,
                     .v_tail = a.v_tail};
  a.cache_lens = write.lengths.tensor(DType::int64, {std::ssize(lengths)});
}

Errors Trial::check(Call call, std::int64_t max_rows) const {
  launch();
  Call after = call;
  download(after);
  Errors errors = compare(after, max_rows);
  errors.stray = stray_write(std::move(call), after);
  return errors;
}

void Trial::make_room_for(const Kernel& other) {
  const std::size_t needed = other.workspace_size_for(arguments_);
  if (needed <= workspace_.size()) return;
  workspace_ = Buffer(other.context(), needed);
  arguments_.workspace = {workspace_.data(), needed};
}

void Trial::run_afresh(const Kernel& other, Call& call) const {
  const std::array outputs{call.block_of(call.arguments.out), call.block_of(call.arguments.lse)};
  for (const std::size_t i : outputs) {
    std::memset(call.blocks()[i].data(), 0xff, buffers_[i].size());
    buffers_[i].upload(call.blocks()[i].data());
  }
  spoil(workspace_);
  other.launch(arguments_);
  for (const std::size_t i : outputs) buffers_[i].download(call.blocks()[i].data());
}

void Trial::upload(const Call& call, Stream stream) const {
  for (std::size_t i = 0; i < buffers_.size(); ++i) {
    buffers_[i].upload(call.blocks()[i].data(), stream);
  }
}

void Trial::download(Call& call, Stream stream) const {
  for (std::size_t i = 0; i < buffers_.size(); ++i) {
    buffers_[i].download(call.blocks()[i].data(), stream);
  }
}

}  // namespace kiln::reference
