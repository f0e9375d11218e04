#include "python/src/options.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

#include "base/shape_fields.h"
#include "base/tensor_fields.h"

namespace kiln::python {
namespace {

struct Keyword {
  const char* name;
  nb::handle value;
  Options& options;
  Call& call;

  template <class T>
  T as(const char* expected) const {
    return convert<T>(name, value, expected);
  }
  bool flag() const { return to_flag(name, value); }
  float number() const { return as<float>("a number"); }
};

template <Scale Arguments::* slot>
void read_scale(const Keyword& k) {
  k.call.bind_scale(k.name, k.value, k.options.arguments.*slot);
}

void read_window(const Keyword& k) {
  const auto [left, right] = k.as<std::pair<nb::object, nb::object>>("a pair: (left, right)");
  k.options.arguments.window = {convert<std::int64_t>("window[0]", left, "an integer"),
                                convert<std::int64_t>("window[1]", right, "an integer")};
}

void read_rope_style(const Keyword& k) {
  const std::string text = to_text(k.name, k.value);
  for (const Rope style : {Rope::neox, Rope::interleaved}) {
    if (text == name(style)) k.options.rope_style = style;
  }
  if (!k.options.rope_style) refuse(k.name, "is '{}'; use neox or interleaved", text);
}

void read_schedule(const Keyword& k) {
  if (!nb::hasattr(k.value, "_made_for")) {
    refuse(k.name, "is {:.80}; it must come from kiln.schedule", nb::inst_name(k.value).c_str());
  }
  Tensor& memory = k.options.schedule;
  k.call.bind(k.name, k.value.attr("_memory"), memory);
  if (memory.rank != 1 || memory.strides[0] != 1) refuse(k.name, "has been altered");
  Schedule& schedule = k.options.arguments.schedule;
  schedule = {{memory.data, std::size_t(memory.shape[0]) * size_of(memory.dtype)},
              convert<decltype(schedule.made_for)>(k.name, k.value.attr("_made_for"), "unaltered")};
}

struct Reader {
  const char* name;
  void (*read)(const Keyword&);
};

constexpr auto readers = std::to_array<Reader>({
    {"causal", [](auto& k) { k.options.causal = k.flag(); }},
    {"window", read_window},
    {"scale", [](auto& k) { k.options.arguments.scale = k.number(); }},
    {"softcap", [](auto& k) { k.options.arguments.softcap = k.number(); }},
    {"rope_style", read_rope_style},
    {"q_scale", read_scale<&Arguments::q_scale>},
    {"k_scale", read_scale<&Arguments::k_scale>},
    {"v_scale", read_scale<&Arguments::v_scale>},
    {"out_scale", read_scale<&Arguments::out_scale>},
    {"kv_dtype", [](auto& k) { k.options.kv_dtype = read_kv_dtype(k.value); }},
    {"lse", [](auto& k) { k.options.lse = k.value; }},
    {"out", [](auto& k) { k.options.out = k.value; }},
    {"return_lse", [](auto& k) { k.options.return_lse = k.flag(); }},
    {"num_splits",
     [](const Keyword& k) { k.options.arguments.num_splits = k.as<int>("an int32"); }},
    {"batch_invariant", [](auto& k) { k.options.arguments.batch_invariant = k.flag(); }},
    {"index_block",
     [](const Keyword& k) { k.options.index_block = k.as<std::int64_t>("an integer"); }},
    {"query_block",
     [](const Keyword& k) { k.options.arguments.query_block = k.as<std::int64_t>("an integer"); }},
    {"schedule", read_schedule},
    {"any_page_size", [](auto& k) { k.options.any_page_size = k.flag(); }},
    {"variant",
     [](auto& k) { k.options.variant.bind(k.value, k.options.arguments.variant, k.call); }},
});

/// The tensors that only some shapes take are keywords. Null if this is none of them.
std::pair<const char*, Tensor*> find_tensor(std::string_view name, Arguments& arguments) {
  std::pair<const char*, Tensor*> found{};
  const auto match = [&](const TensorField& field, Tensor& slot) {
    if (field.suits != nullptr && field.name == name) found = {field.name, &slot};
  };
  for_each_tensor_field(match, arguments);
  return found;
}

Access access_to(const Tensor& slot, const Arguments& a, const nb::dict& keywords,
                 bool fills_lists) {
  const auto is_among = [&](const auto&... slots) { return ((&slot == &slots) || ...); };
  if (is_among(a.max_logits)) return Access::write;
  const bool written =
      is_among(a.k_group_scales, a.v_group_scales, a.k_tail, a.v_tail)
          ? !keywords.get("k_new", nb::none()).is_none()
          : fills_lists && is_among(a.key_indices, a.index_lens, a.extra_indices, a.extra_lens);
  return written ? Access::update : Access::read;
}

[[noreturn]] void reject_keyword(std::string_view name) {
  std::vector<std::string_view> names(readers.size());
  std::ranges::transform(readers, names.begin(), &Reader::name);
  for_each_tensor_field([&](const TensorField& field) {
    if (field.suits != nullptr) names.emplace_back(field.name);
  });
  reject("there is no option '{}'; use one of {}", name, fmt::join(names, ", "));
}

}  // namespace

std::optional<DType> read_kv_dtype(nb::handle name) {
  if (name.is_none()) return std::nullopt;
  return parse_field<std::optional<DType>>(nb::str(nb::getattr(name, "__name__", name)).c_str());
}

void read_options(const nb::dict& keywords, Options& options, Call& call, bool fills_lists) {
  for (const auto [key, value] : keywords) {
    const auto name = convert<std::string_view>("a keyword", key, "a string");
    if (const auto* reader = std::ranges::find(readers, name, &Reader::name);
        reader != readers.end()) {
      if (!value.is_none()) reader->read({reader->name, value, options, call});
    } else if (const auto [tensor, slot] = find_tensor(name, options.arguments); slot != nullptr) {
      if (value.is_none()) continue;
      const Arguments& a = options.arguments;
      if (slot == &a.extra_k) {
        const std::optional<DType> given = read_kv_dtype(keywords.get("kv_dtype", nb::none()));
        call.bind_cache(tensor, value, *slot, Access::read, given ? given : options.kv_dtype);
      } else {
        call.bind(tensor, value, *slot, access_to(*slot, a, keywords, fills_lists));
      }
    } else {
      reject_keyword(name);
    }
  }
}

}  // namespace kiln::python
