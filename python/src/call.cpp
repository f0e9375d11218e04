#include "python/src/call.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/fail.h"
#include "base/stored_row.h"

namespace kiln::python {
namespace {

constexpr std::size_t usual_operands = 10;

}  // namespace

Call::Call(const char* name, nb::handle lead, Tensor& slot) {
  operands_.reserve(usual_operands);
  operands_.push_back({Array(name, lead, false), &slot, Access::read});
  slot = this->lead().tensor();
  if (slot.device.kind == DeviceKind::cpu) return;
  const std::optional<Stream> stream = this->lead().current_stream();
  stream_ = stream.value_or(nullptr);
  stream_ordered_ = stream.has_value();
}

void Call::bind(const char* name, nb::handle object, Tensor& slot, Access access) {
  Array array(name, object, access != Access::read);
  attach(array, slot);
  if (access != Access::read) array.mark_written();
  operands_.push_back({std::move(array), &slot, access});
}

void Call::bind_cache(const char* name, nb::handle object, Tensor& slot, Access access,
                      std::optional<DType> format) {
  bind(name, object, slot, access);
  if (slot.dtype == DType::uint8) {
    if (!format || !is_quantised(*format))
      refuse(name, "is uint8; say which FP8 or other format it holds, with kv_dtype");
    slot.dtype = *format;
  } else if (format && format != slot.dtype) {
    refuse(name, "has dtype {}, but kv_dtype is {}", kiln::name(slot.dtype), kiln::name(*format));
  }
}

void Call::bind_scale(const char* name, nb::handle object, Scale& scale) {
  if (nb::hasattr(object, "__dlpack__")) {
    bind(name, object, scale.tensor);
  } else if (!object.is_none()) {
    scale.value = convert<float>(name, object, "a number or a tensor");
  }
}

nb::object Call::allocate(const char* name, Tensor& slot, std::span<const std::int64_t> shape,
                          DType dtype) {
  operands_.push_back({lead().empty(name, shape, dtype), &slot, Access::write});
  slot = operands_.back().array.tensor();
  return operands_.back().array.object();
}

Workspace Call::workspace(std::size_t bytes) {
  if (!stream_ordered_) {
    own_scratch_ = Buffer(context(), bytes);
    return {own_scratch_.data(), bytes};
  }
  // The framework's allocator knows about streams and graph capture.
  const auto words = std::int64_t(bytes / size_of(DType::int64) + 1);
  allocate("workspace", scratch_, std::array{words}, DType::int64);
  return {scratch_.data, bytes};
}

std::shared_ptr<Context> Call::context() const {
  const Device device = lead().tensor().device;
  return default_runtime().target({.device = device})->context(device.index);
}

void Call::attach(const Array& array, Tensor& slot) {
  slot = array.tensor();
  // The launch would say so too, but only after a compile for the wrong device.
  if (const Device device = lead().tensor().device; slot.device != device) {
    refuse(array.name(), "is on {}, but {} is on {}; move one of them", to_string(slot.device),
           lead().name(), to_string(device));
  }
  if (slot.device.kind != DeviceKind::cpu && !array.same_kind(lead())) {
    array.hand_to(stream_);
    stream_ordered_ = false;
  }
}

bool Call::replace(std::string_view name) {
  const auto operand = std::ranges::find(
      operands_, name, [](const Operand& each) { return std::string_view(each.array.name()); });
  if (operand == operands_.end() || operand->stand_in || operand->access == Access::update) {
    return false;
  }
  const Array& array = operand->array;
  const Array& stand_in = operand->stand_in.emplace(
      array.empty(array.name(), extents(array.tensor()), array.tensor().dtype));
  if (operand->access != Access::write) stand_in.assign(array);
  // Exported anew, since a framework without streams finishes its work on an array only then.
  const DType held = operand->slot->dtype;
  attach(Array(array.name(), stand_in.object(), false), *operand->slot);
  operand->slot->dtype = held;
  return true;
}

void Call::finish() const {
  if (lead().tensor().device.kind != DeviceKind::cpu && !stream_ordered_) {
    const nb::gil_scoped_release unlocked;
    context()->synchronize(stream_);
  }
  for (const Operand& operand : operands_) {
    if (operand.stand_in && operand.access != Access::read) {
      operand.array.assign(*operand.stand_in);
    }
  }
}

}  // namespace kiln::python
