#include "reference/call.h"

#include <algorithm>

#include "base/tensor_fields.h"

namespace kiln::reference {

Call::Call(const Call& other)
    : shape(other.shape),
      dtype(other.dtype),
      meaning(other.meaning),
      scheduled(other.scheduled),
      mapped(other.mapped),
      by_slot(other.by_slot),
      blocks_(other.blocks_) {
  std::vector<void*> starts(blocks_.size());
  std::ranges::transform(blocks_, starts.begin(), [](Block& block) { return block.data(); });
  arguments = other.moved_to(starts, {});
}

Tensor Call::allocate(DType of, std::span<const std::int64_t> extents) {
  Tensor tensor{.dtype = of, .rank = int(extents.size())};
  std::int64_t count = 1;
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    tensor.shape[axis] = extents[axis];
    tensor.strides[axis] = count;
    count *= std::max<std::int64_t>(extents[axis], 1);
  }
  tensor.data = blocks_.emplace_back(count * size_of(of), std::byte{0xff}).data();
  return tensor;
}

std::size_t Call::block_of(const Tensor& tensor) const {
  const auto data = reinterpret_cast<std::uintptr_t>(tensor.data);
  const auto holds = [&](const Block& block) {
    return data - reinterpret_cast<std::uintptr_t>(block.data()) < block.size();
  };
  return std::ranges::find_if(blocks_, holds) - blocks_.begin();
}

Arguments Call::moved_to(std::span<void* const> starts, Device device) const {
  Arguments moved = arguments;
  for_each_tensor(moved, [&](const char* /*name*/, Tensor& tensor) {
    tensor.device = device;
    const std::size_t i = block_of(tensor);
    if (i == blocks_.size()) return;
    const auto offset = static_cast<std::byte*>(tensor.data) - blocks_[i].data();
    tensor.data = static_cast<std::byte*>(starts[i]) + offset;
  });
  return moved;
}

}  // namespace kiln::reference
