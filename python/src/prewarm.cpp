#include "python/src/prewarm.h"

#include "kiln/runtime.h"
#include "python/src/shape.h"

namespace kiln::python {
namespace {

/// Each value is a list. Empties `lists`.
ShapeChoices read_choices(const nb::dict& lists) {
  ShapeChoices choices;
  const auto take = [&](const char* key) { return lists.attr("pop")(key, nb::list()); };
  const auto read = [&]<class T>(ShapeField field, std::vector<T>& values) {
    for (const nb::handle value : take(field.name)) values.push_back(read_field<T>(field, value));
  };
  for_each_request_field(read, choices);
  read(tp_field, choices.tp);
  for (const auto& [name, flag] : {std::pair{"merge", &choices.merge},
                                   {"write_cache", &choices.write_cache},
                                   {"quantize", &choices.quantize}}) {
    for (const nb::handle value : take(name)) *flag = to_flag(name, value);
  }
  for (const auto& [name, text] :
       {std::pair{"engine", &choices.engine}, {"kv_format", &choices.kv_format}}) {
    for (const nb::handle value : take(name)) {
      if (!text->empty()) refuse(name, "is a list; prewarm for one at a time");
      *text = to_text(name, value);
    }
  }
  if (!lists.empty()) reject("prewarm has no option {}", nb::repr(lists.keys()[0]).c_str());
  return choices;
}

/// A path or a compiler's log need not be UTF-8.
nb::object lenient(const std::string& text) {
  return nb::bytes(text.data(), text.size()).attr("decode")("utf-8", "replace");
}

std::vector<KernelRequest> plan_sources(const nb::list& sources, nb::list& notes, nb::handle warn) {
  std::vector<KernelRequest> kernels;
  for (const nb::handle source : sources) {
    std::vector<std::filesystem::path> files;
    for (const nb::handle file : source[0]) files.emplace_back(nb::cast<nb::bytes>(file).c_str());
    const ShapeChoices choices = read_choices(nb::cast<nb::dict>(source[1]));
    const PrewarmPlan plan = [&] {
      const nb::gil_scoped_release unlocked;
      return plan_prewarm(files, choices);
    }();
    kernels.insert(kernels.end(), plan.kernels.begin(), plan.kernels.end());
    for (const std::string& note : plan.notes) notes.append(lenient(note));
    for (const std::string& warning : plan.warnings) warn(lenient(warning));
  }
  return kernels;
}

nb::tuple prewarm_sources(const nb::list& sources, nb::handle jobs, nb::handle progress,
                          nb::handle warn) {
  nb::list notes, failures;
  const std::vector<KernelRequest> kernels = plan_sources(sources, notes, warn);
  const auto observe = [&](const PrewarmProgress& now) {
    const nb::gil_scoped_acquire locked;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    if (!progress.is_none()) progress(now.done, now.total);
  };
  const PrewarmOptions options{convert<int>("jobs", jobs, "an integer"), observe};
  const PrewarmReport report = [&] {
    const nb::gil_scoped_release unlocked;
    return prewarm(kernels, options);
  }();
  for (const auto& [kernel, error] : report.failures) {
    failures.append(nb::make_tuple(describe(kernel), lenient(error->what()), name(error->code())));
  }
  return nb::make_tuple(report.compiled, report.cached, failures, notes);
}

/// A function that waits for the kernel.
nb::object begin_kernel(const Shape& shape, std::string_view dtype, const nb::tuple& names) {
  const KernelOptions options{.target = read_field<std::string>(target_field, names[0]),
                              .prefill = read_field<std::string>(prefill_field, names[1]),
                              .decode = read_field<std::string>(decode_field, names[2])};
  const auto wait = [future = get_kernel_async(shape, parse_dtype(dtype), options).share()] {
    const nb::gil_scoped_release unlocked;
    return future.get();
  };
  return nb::cpp_function(wait);
}

}  // namespace

void define_prewarm(nb::module_& module) {
  module.def("prewarm", prewarm_sources, nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg());
  module.def("begin_kernel",
             [](const nb::dict& fields, std::string_view dtype, const nb::tuple& names) {
               return begin_kernel(read_shape(fields), dtype, names);
             });
}

}  // namespace kiln::python
