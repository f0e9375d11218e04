#include "kiln/variant.h"

#include <map>
#include <mutex>
#include <nlohmann/json.hpp>

#include "base/digest.h"
#include "base/fail.h"
#include "base/fork.h"
#include "lib/variant/checks.h"

namespace kiln {
namespace {

std::string variant_json(const VariantSource& source) try {
  nlohmann::ordered_json object;
  for (const auto& [part, text] : variant_parts) {
    if (!(source.*text).empty()) object[part] = source.*text;
  }
  for (const auto& [called, dtype, axes] : source.parameters) {
    auto& parameter = object["parameters"].emplace_back();
    parameter = {{"name", called}, {"dtype", name(dtype)}};
    if (!axes.empty()) parameter["axes"] = axes;
  }
  return object.dump();
} catch (const nlohmann::json::type_error&) {
  reject("the variant's text is not UTF-8");
}

}  // namespace

struct Variant::Interned {
  VariantSource source;
  std::string json, id;
};

// Python makes one for every call, so a source that is known costs only a lookup.
Variant::Variant(VariantSource source) {
  std::ranges::sort(source.parameters, {}, &VariantParameter::name);
  const auto forks_wait = delay_forks();
  static std::mutex mutex;
  // Static objects may hold variants.
  static auto& known = *new std::map<VariantSource, Interned>;
  const std::lock_guard lock(mutex);
  auto found = known.find(source);
  if (found == known.end()) {
    check_variant(source);
    const std::string json = variant_json(source);
    found = known.emplace(source, Interned{source, json, digest({json})}).first;
  }
  interned_ = &found->second;
}

Variant Variant::tensor_mask(DType dtype, int rank) {
  const bool hides = dtype == DType::boolean || dtype == DType::uint8;
  if (dtype > DType::bf16 && !hides) {
    refuse("attn_mask", "has dtype {}; use bool or uint8, or fp32, fp16 or bf16 to add it",
           name(dtype));
  }
  if (rank < 1 || rank > Tensor::max_rank) {
    refuse("attn_mask", "has {} axes; it must have the last 1 to 4 of [B, H, Sq, Sk]", rank);
  }
  constexpr std::array indices{"[b]", "[h]", "[q_idx]", "[kv_idx]"};
  const int first = Tensor::max_rank - rank;
  std::string element = "attn_mask";
  for (int axis = first; axis < Tensor::max_rank; ++axis) element += indices[axis];

  const VariantParameter tensor{"attn_mask", dtype, std::string("bhqk").substr(first)};
  if (hides) return Variant({.mask = element, .parameters = {tensor}});
  return Variant({.score = "score + " + element, .parameters = {tensor}});
}

const Variant::Interned& Variant::interned() const {
  static const Interned& none = *new Interned;
  return interned_ != nullptr ? *interned_ : none;
}

const VariantSource& Variant::source() const { return interned().source; }
const std::string& Variant::json() const { return interned().json; }
const std::string& Variant::id() const { return interned().id; }

}  // namespace kiln
