// kiln._core, as python/kiln/_core.pyi declares it.
#include <nanobind/nanobind.h>

#include "kiln/kiln.h"
#include "python/src/array.h"
#include "python/src/operations.h"
#include "python/src/prewarm.h"
#include "python/src/shape.h"

namespace kiln::python {
namespace {

using namespace nb::literals;

void translate(const std::exception_ptr& thrown, void* python_type) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    // A path or a compiler's log need not be UTF-8.
    const nb::object message = nb::bytes(error.what()).attr("decode")("utf-8", "replace");
    const nb::handle type = static_cast<PyObject*>(python_type);
    PyErr_SetObject(type.ptr(), type(message, name(error.code())).ptr());
  }
}

/// `dict(keywords...)`.
template <class... Keywords>
nb::object record(Keywords&&... keywords) {
  return nb::handle(&PyDict_Type)(std::forward<Keywords>(keywords)...);
}

nb::list binary_fields(const Kernel& kernel) {
  nb::list binaries;
  for (const BinaryInfo& b : kernel.binaries()) {
    binaries.append(record("kernel"_a = b.kernel, "key"_a = b.key, "compiled"_a = b.compiled,
                           "registers"_a = b.resources.registers,
                           "spill_bytes"_a = b.resources.spill_bytes));
  }
  return binaries;
}

Kernel find_kernel(const nb::dict& fields, std::string_view dtype, nb::handle target,
                   nb::handle prefill, nb::handle decode) {
  const Shape shape = read_shape(fields);
  const KernelOptions options{.target = read_field<std::string>(target_field, target),
                              .prefill = read_field<std::string>(prefill_field, prefill),
                              .decode = read_field<std::string>(decode_field, decode)};
  const nb::gil_scoped_release unlocked;
  return get_kernel(shape, parse_dtype(dtype), options);
}

nb::object stats() {
  const Stats s = default_runtime().stats();
  return record("compiles"_a = s.compiles, "disk_hits"_a = s.disk_hits,
                "bundle_hits"_a = s.bundle_hits, "remote_hits"_a = s.remote_hits,
                "memory_hits"_a = s.memory_hits, "compile_seconds"_a = s.compile_seconds);
}

nb::object attend_inferred(std::string_view topology, nb::handle q, nb::handle k, nb::handle v,
                           const nb::dict& keywords) {
  return attend(parse_topology(topology), nullptr, q, k, v, keywords);
}

nb::object attend_with(const Kernel& kernel, nb::handle q, nb::handle k, nb::handle v,
                       const nb::dict& keywords) {
  return attend(kernel.shape().topology, &kernel, q, k, v, keywords);
}

void define(nb::module_& module) {
  load_frameworks();
  nb::object error = nb::module_::import_("kiln._error").attr("Error");
  nb::register_exception_translator(translate, error.release().ptr());

  // None gets as far as the checks that name the argument.
  const auto any = nb::arg().none();
  nb::class_<Kernel>(module, "Kernel")
      .def("shape", [](const Kernel& kernel) { return shape_fields(kernel.shape()); })
      .def("variant_json", [](const Kernel& kernel) { return kernel.shape().variant.json(); })
      .def("dtype", [](const Kernel& kernel) { return name(kernel.dtype()); })
      .def("target", [](const Kernel& kernel) { return kernel.target().name; })
      .def("binaries", binary_fields);
  module.def("get_kernel", find_kernel, nb::arg(), nb::arg(), any, any, any);
  module.def("attend", attend_inferred, nb::arg(), any, any, any, nb::arg());
  module.def("attend", attend_with, nb::arg(), any, any, any, nb::arg());
  module.def("schedule", schedule, any, any, any, any, nb::arg());
  module.def(
      "map_blocks",
      [](const std::string& topology, nb::handle q, nb::handle k, nb::handle v,
         const nb::dict& keywords) { map_blocks(parse_topology(topology), q, k, v, keywords); },
      nb::arg(), any, any, any, nb::arg());
  module.def("merge", merge, any, any, any, any, any, any);
  module.def("quantize", quantize, any, any, any, any);
  module.def("write_cache", write_cache, any, any, any, any, nb::arg());
  module.def("stats", stats);
  module.def("version", version);
  define_prewarm(module);
}

}  // namespace
}  // namespace kiln::python

NB_MODULE(_core, module) { kiln::python::define(module); }
