#include "reference/meaning.h"

#include <algorithm>
#include <cmath>

#include "kernels/probe/arguments.h"
#include "kiln/runtime.h"
#include "lib/variant/header.h"
#include "lib/variant/values.h"
#include "reference/array.h"

namespace kiln::reference {
namespace {

class SampleMeaning final : public VariantMeaning {
 public:
  Keys bounds(const Call& call, const Sequence& sequence, std::int64_t token) const override {
    const auto distance = [&](const char* name) {
      return std::int64_t(element(value<Tensor>(call, name), {sequence.index, token}));
    };
    const std::int64_t position = sequence.position(token);
    return {position - distance("back"), position + distance("ahead") + 1};
  }

  void rescore(const Call& call, const Sequence& sequence, std::int64_t token, std::int64_t head,
               std::int64_t first_key, std::span<double> scores) const override {
    const Tensor &bias = value<Tensor>(call, "bias"), &seen = value<Tensor>(call, "seen");
    const double gain = value<double>(call, "gain");
    const std::int64_t reach = value<std::int64_t>(call, "reach"), at = sequence.position(token);
    const bool masks = value<std::int64_t>(call, "masks") != 0;
    for (std::int64_t key = first_key; double& score : scores) {
      const bool hidden = masks && element(seen, {sequence.index, token, key}) == 0 && key != at;
      score = hidden ? -INFINITY : score * gain + element(bias, {head, key - at + reach});
      ++key;
    }
  }

 private:
  template <class T>
  static const T& value(const Call& call, std::string_view name) {
    return std::get<T>(std::ranges::find(call.arguments.variant, name, &VariantValue::name)->value);
  }

  static double element(const Tensor& tensor, Index index) {
    for (int axis = 0; axis < tensor.rank; ++axis) {
      index[axis] = std::clamp<std::int64_t>(index[axis], 0, tensor.shape[axis] - 1);
    }
    return read(tensor, index);
  }
};

class CompiledMeaning final : public VariantMeaning {
 public:
  explicit CompiledMeaning(Variant variant) : probe_(compile_probe(variant)) {}

  Keys bounds(const Call& call, const Sequence& sequence, std::int64_t token) const override {
    std::array<device::i64, 2> ends{0, INT32_MAX};
    device::ProbeArguments probe = at(call, sequence, token);
    probe.bounds = ends.data();
    probe_.launch(probe, {});
    return {ends[0], std::min<std::int64_t>(ends[1], INT32_MAX) + 1};
  }

  void rescore(const Call& call, const Sequence& sequence, std::int64_t token, std::int64_t head,
               std::int64_t first_key, std::span<double> scores) const override {
    device::ProbeArguments probe = at(call, sequence, token);
    probe.head = int(head);
    probe.first_key = int(first_key);
    probe.keys = int(scores.size());
    probe.scores = scores.data();
    probe_.launch(probe, {});
  }

 private:
  /// KILN_NO_COMPILE is about the kernel under test, and this is part of the test.
  static CustomKernel compile_probe(Variant variant) {
    const Header given = variant_header(variant);
    return Runtime({.no_compile = false})
        .get_custom_kernel(
            {.name = "VariantProbe",
             .source = "#include \"kernels/probe/probe.h\"\n#include \"" + given.path +
                       "\"\ntemplate <class>\nstruct VariantProbe\n"
                       "    : kiln::device::Probe<kiln::device::variant::Given> {};\n",
             .headers = {given},
             .argument_bytes = sizeof(device::ProbeArguments)},
            {.target = "cpu"});
  }

  static device::ProbeArguments at(const Call& call, const Sequence& s, std::int64_t token) {
    device::ProbeArguments probe{};
    probe.values = bind_variant_values(call.shape.variant, call.arguments);
    probe.sequence = int(s.index);
    probe.q_start = int(s.q_start);
    probe.q_len = int(s.q_len);
    probe.kv_start = int(s.kv_start);
    probe.kv_len = int(s.kv_len);
    probe.token = int(token);
    return probe;
  }

  CustomKernel probe_;
};

}  // namespace

Variant sample_variant() {
  return Variant({.score = "score * gain + bias[h][kv_idx - q_pos + reach]",
                  .mask = "if (!masks) return true;\n"
                          "return seen[b][q_idx][kv_idx] || kv_idx == q_pos;",
                  .first_key = "q_pos - back[b][q_idx]",
                  .last_key = "q_pos + ahead[b][q_idx]",
                  .parameters = {{"gain"},
                                 {"reach", DType::int32},
                                 {"masks", DType::boolean},
                                 {"bias", DType::bf16, "h*"},
                                 {"seen", DType::boolean, "bqk"},
                                 {"back", DType::int32, "bq"},
                                 {"ahead", DType::int64, "bq"}}});
}

std::shared_ptr<const VariantMeaning> meaning_of(Variant variant) {
  if (!variant) return nullptr;
  if (variant == sample_variant()) return std::make_shared<SampleMeaning>();
  return std::make_shared<CompiledMeaning>(variant);
}

}  // namespace kiln::reference
