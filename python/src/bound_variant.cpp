#include "python/src/bound_variant.h"

#include "base/shape_fields.h"

namespace kiln::python {
namespace {

std::string label_of(const std::string& name) { return "the variant's " + name; }

/// A value's type alone decides, so that a new value never needs a new kernel.
DType read_scalar(nb::handle object, VariantValue& to) {
  const std::string label = label_of(to.name);
  // NumPy's is no subclass of Python's.
  if (std::string_view(nb::inst_name(object).c_str()).ends_with("bool")) {
    to.value = std::int64_t{to_flag(label.c_str(), object)};
    return DType::boolean;
  }
  if (PyIndex_Check(object.ptr()) != 0) {
    to.value = convert<int>(label.c_str(), object, "an int32, or else in a tensor");
    return DType::int32;
  }
  to.value = convert<double>(label.c_str(), object, "a bool, an int, a float or a tensor");
  return DType::fp32;
}

/// `view(name, object, slot)` must fill the slot of a tensor.
template <class View>
Variant read_with_values(nb::handle object, std::vector<VariantValue>& values, View view) try {
  if (!nb::hasattr(object, "is_tensor_mask")) {
    reject("variant is {:.80}; it must be a kiln.Variant, and for a tensor use its from_mask",
           nb::inst_name(object).c_str());
  }
  VariantSource source;
  const auto given = convert<nb::dict>("the variant's values", object.attr("values"), "a dict");
  values.reserve(given.size());
  for (const auto [key, value] : given) {
    VariantValue& to = values.emplace_back(to_text("a name of the variant's", key));
    if (nb::hasattr(value, "__dlpack__")) {
      Tensor& tensor = to.value.emplace<Tensor>();
      view(to.name, value, tensor);
      source.parameters.push_back({to.name, tensor.dtype, std::string(tensor.rank, '*')});
    } else {
      source.parameters.push_back({to.name, read_scalar(value, to)});
    }
  }
  if (to_flag("is_tensor_mask", object.attr("is_tensor_mask")) && values.size() == 1) {
    return Variant::tensor_mask(source.parameters[0].dtype, int(source.parameters[0].axes.size()));
  }
  for (const auto& [part, text] : variant_parts) {
    const nb::object code = object.attr(part);
    if (!code.is_none()) source.*text = convert<std::string>(part, code, "C++, as a string");
  }
  return Variant(std::move(source));
} catch (const Error& error) {  // Its argument may point to a label that has gone.
  throw Error(error.code(), error.what(), "variant");
}

}  // namespace

Variant read_variant(nb::handle object) {
  if (object.is_none()) return {};
  std::vector<VariantValue> values;
  const auto view = [](const std::string& name, nb::handle tensor, Tensor& slot) {
    slot = Array::describe(label_of(name).c_str(), tensor);
  };
  return read_with_values(object, values, view);
}

void BoundVariant::bind(nb::handle object, std::vector<VariantValue>& values, Call& call) {
  const auto view = [&](const std::string& name, nb::handle tensor, Tensor& slot) {
    labels_.reserve(values.capacity());
    const char* label = labels_.emplace_back(label_of(name)).c_str();
    call.bind(label, tensor, slot);
    // The launch's error would not say which of the variant's tensors to copy.
    const int last = slot.rank - 1;
    if ((slot.strides[last] != 1 && slot.shape[last] > 1) ||
        reinterpret_cast<std::uintptr_t>(slot.data) % size_of(slot.dtype) != 0) {
      call.replace(label);
    }
  };
  compiled = read_with_values(object, values, view);
}

}  // namespace kiln::python
