#include "python/src/array.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>

#include <algorithm>
#include <array>

#include "base/byte_range.h"
#include "python/src/exchange.h"
#include "python/src/torch.h"

namespace kiln::python {
namespace {

/// Never released: the interpreter may be gone when static objects are destroyed.
nb::handle framework_of;

/// Those that a launch calls.
struct {
  nb::handle share, empty, mark_written, current_stream;
} methods;

struct Encoding {
  DType dtype;
  nb::dlpack::dtype_code code;
  const char* usual_name;
};

using Code = nb::dlpack::dtype_code;

/// In the order of `DType`.
constexpr auto encodings = std::to_array<Encoding>({
    {DType::fp32, Code::Float, "float32"},
    {DType::fp16, Code::Float, "float16"},
    {DType::bf16, Code::Bfloat, "bfloat16"},
    {DType::fp8, Code::Float8_E4M3FN, "float8_e4m3fn"},
    {DType::int32, Code::Int, "int32"},
    {DType::int64, Code::Int, "int64"},
    {DType::boolean, Code::Bool, "bool"},
    {DType::uint8, Code::UInt, "uint8"},
    {DType::fp8_e5m2, Code::Float8_E5M2, "float8_e5m2"},
    {DType::fp8_e4m3fnuz, Code::Float8_E4M3FNUZ, "float8_e4m3fnuz"},
    {DType::int8, Code::Int, "int8"},
    // DLPack has no code for a pair.
    {DType::fp4, Code::UInt, "float4_e2m1fn_x2"},
    {DType::ue8m0, Code::Float8_E8M0FNU, "float8_e8m0fnu"},
});

std::optional<DType> decode(nb::dlpack::dtype type) {
  for (const Encoding& known : encodings) {
    if (Code(type.code) == known.code && type.bits == 8 * size_of(known.dtype) && type.lanes == 1) {
      return known.dtype;
    }
  }
  return std::nullopt;
}

Device device_of(const char* name, nb::dlpack::device device) {
  switch (device.device_type) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value:
    case nb::device::rocm_host::value: return {};
    case nb::device::rocm::value: return {DeviceKind::hip, device.device_id};
    case nb::device::cuda::value:
    case nb::device::cuda_managed::value: return {DeviceKind::cuda, device.device_id};
    default:
      refuse(name, "is on a device of DLPack type {}; move it to the CPU, or a CUDA or ROCm GPU",
             device.device_type);
  }
}

void check_storage(const char* name, const Tensor& tensor, Torch::Storage storage) {
  const ByteRange range(tensor);
  const auto [start, bytes] = storage;
  if (tensor.empty() || (start != 0 && range.first >= start && range.last - start < bytes)) return;
  refuse(name, "is a view of memory that is not there: its storage is missing, or was shrunk");
}

bool is_row_major(const Tensor& tensor) {
  std::int64_t stride = 1;
  for (int axis = tensor.rank - 1; axis >= 0; stride *= tensor.shape[axis--]) {
    if (tensor.strides[axis] != stride) return false;
  }
  return true;
}

std::string dtype_text(nb::handle object) {
  return nb::str(nb::getattr(object, "dtype", nb::str("unknown"))).c_str();
}

}  // namespace

void load_frameworks() {
  framework_of = nb::getattr(nb::module_::import_("kiln._frameworks"), "framework_of").release();
  methods = {interned("export"), interned("empty"), interned("mark_written"),
             interned("current_stream")};
}

Array::Array(const char* name, nb::handle object, bool written)
    : name_(name), object_(nb::borrow(object)) {
  try {
    if (!import_ordinary()) import(written);
  } catch (const nb::python_error& error) {
    refuse_for(error);
  }
}

bool Array::import_ordinary() {
  const Torch* torch = Torch::of_plain(object_);
  if (torch == nullptr || !torch->is_ordinary(object_)) return false;
  const Torch::Storage storage = torch->storage(object_);
  nb::dlpack::dltensor view;
  try {
    if (!describe_by_exchange(object_, view)) return false;
  } catch (const nb::python_error&) {
    return false;  // Not every release that exchanges knows every type.
  }
  const std::optional<DType> dtype = decode(view.dtype);
  if (!dtype) return false;
  framework_ = nb::borrow(torch->framework());
  adopt(view, dtype);
  check_storage(name_, tensor_, storage);
  return true;
}

nb::dlpack::dltensor Array::share(nb::handle exported, bool written) {
  if (exported.is_none()) {
    if (nb::dlpack::dltensor view; describe_by_exchange(object_, view)) return view;
    exported = object_;
  }
  if (nb::ndarray<> writable; written && nb::try_cast(exported, writable, false)) {
    memory_ = nb::ndarray<nb::ro>(writable);
  } else if (!nb::try_cast(exported, memory_, false)) {
    refuse(name_, "cannot be shared through DLPack; check its dtype ({}), byte order and strides",
           dtype_text(object_));
  } else if (written) {
    refuse(name_, "is written to, but it is read-only");
  }
  return {const_cast<void*>(memory_.data()),
          {memory_.device_type(), memory_.device_id()},
          int(memory_.ndim()),
          memory_.dtype(),
          const_cast<std::int64_t*>(memory_.shape_ptr()),
          const_cast<std::int64_t*>(memory_.stride_ptr())};
}

void Array::import(bool written) {
  framework_ = framework_of(object_.type());
  const auto [exported, true_dtype, owner] =
      nb::cast<std::tuple<nb::object, std::optional<std::string_view>, nb::object>>(
          framework_.attr(methods.share)(object_, written));
  const auto storage =
      owner.is_none() ? std::nullopt : std::optional(Torch::behind(framework_).storage(owner));
  const nb::dlpack::dltensor view = share(exported, written);
  adopt(view, true_dtype ? parse_dtype(*true_dtype) : decode(view.dtype));
  if (storage) check_storage(name_, tensor_, *storage);
}

void Array::adopt(const nb::dlpack::dltensor& view, std::optional<DType> dtype) {
  if (!dtype) {
    refuse(name_,
           "has dtype {}; use fp32, fp16, bf16 or fp8, int32 or int64 to index, and bool "
           "to mask",
           dtype_text(object_));
  }
  const int rank = view.ndim;
  if (rank > Tensor::max_rank) refuse(name_, "has {} axes; the most is {}", rank, Tensor::max_rank);
  tensor_ = {static_cast<char*>(view.data) + view.byte_offset,
             *dtype,
             device_of(name_, view.device),
             std::max(rank, 1),
             {1},
             {1}};
  std::copy_n(view.shape, rank, tensor_.shape.begin());
  // CuPy 14 divides byte strides as unsigned numbers. Going back to bytes restores their sign.
  const std::size_t element = size_of(*dtype);
  for (int axis = 0; axis < rank; ++axis) {
    tensor_.strides[axis] = std::int64_t(view.strides[axis] * element) / std::int64_t(element);
  }
}

void Array::refuse_for(const nb::python_error& error) const {
  if (!error.matches(PyExc_Exception)) throw error;  // Such as KeyboardInterrupt.
  const std::string text = nb::str(error.value()).c_str();
  const std::size_t backtrace = text.find("\nException raised from");  // Of PyTorch's C++.
  refuse(name_, "cannot be used: {}", text.substr(0, backtrace));
}

Tensor Array::describe(const char* name, nb::handle object) {
  return Array(name, framework_of(object.type()).attr("detach")(object), false).tensor();
}

nb::object Array::allocate(const char* name, std::span<const std::int64_t> shape,
                           DType dtype) const {
  // PyTorch takes longer to parse a shape and a type than to allocate.
  const Torch* torch = Torch::of_plain(object_);
  if (torch != nullptr && dtype == tensor_.dtype && std::ranges::equal(shape, extents(tensor_)) &&
      tensor_.rank > 1) {
    return torch->empty_like(object_, is_row_major(tensor_));
  }
  nb::list sizes;
  for (const std::int64_t size : shape) sizes.append(size);
  const char* type = encodings[std::size_t(dtype)].usual_name;
  nb::object result = framework_.attr(methods.empty)(object_, nb::tuple(sizes), type);
  if (result.is_none()) {
    refuse(name,
           "needs a new {} array, which the array namespace of {} cannot give; pass `out`, "
           "and tensors that need no copy",
           type, nb::inst_name(object_).c_str());
  }
  return result;
}

void Array::mark_written() const { framework_.attr(methods.mark_written)(object_); }

Array Array::empty(const char* name, std::span<const std::int64_t> shape, DType dtype) const {
  const nb::object result = allocate(name, shape, dtype);
  // A new array is spared the checks of a caller's. Not every library that exchanges knows FP8.
  nb::dlpack::dltensor view;
  if (is_fp8(dtype) || !result.type().is(object_.type()) || !describe_by_exchange(result, view)) {
    return {name, result, true};
  }
  Array made(name, result, framework_);
  made.adopt(view, decode(view.dtype));
  return made;
}

std::optional<Stream> Array::current_stream() const {
  const nb::object stream = framework_.attr(methods.current_stream)(tensor_.device.index);
  if (stream.is_none()) return std::nullopt;
  return PyLong_AsVoidPtr(stream.ptr());
}

void Array::hand_to(Stream stream) const {
  // DLPack's numbers for it.
  const std::uintptr_t default_stream = tensor_.device.kind == DeviceKind::hip ? 0 : 1;
  try {
    object_.attr("__dlpack__")(nb::arg("stream") = stream != nullptr
                                                       ? reinterpret_cast<std::uintptr_t>(stream)
                                                       : default_stream);
  } catch (const nb::python_error& error) {
    refuse_for(error);
  }
}

}  // namespace kiln::python
