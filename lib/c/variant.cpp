#include "lib/c/handles.h"
#include "lib/c/request.h"
#include "lib/c/sized.h"
#include "lib/c/values.h"

namespace kiln::c {
namespace {

VariantSource to_variant_source(const kiln_variant_source& given) {
  VariantSource source{.score = to_text(given.score),
                       .mask = to_text(given.mask),
                       .first_key = to_text(given.first_key),
                       .last_key = to_text(given.last_key)};
  for (const auto& parameter : to_span("parameters", given.parameters, given.parameter_count)) {
    if (parameter.reserved != 0) reject("reserved is {}; it must be 0", parameter.reserved);
    source.parameters.push_back({to_text(parameter.name),
                                 to_enum<DType>("dtype", parameter.dtype).value_or(DType::fp32),
                                 to_text(parameter.axes)});
  }
  return source;
}

}  // namespace
}  // namespace kiln::c

using namespace kiln::c;

kiln_status kiln_variant_create(const kiln_variant_source* source, kiln_variant** variant) {
  return guard([&] {
    kiln_variant*& handle = result("variant", variant);
    handle = new kiln_variant{kiln::Variant(to_variant_source(read_sized("source", source)))};
  });
}

kiln_status kiln_variant_tensor_mask(kiln_dtype dtype, int32_t rank, kiln_variant** variant) {
  return guard([&] {
    kiln_variant*& handle = result("variant", variant);
    handle = new kiln_variant{kiln::Variant::tensor_mask(require_dtype(dtype), rank)};
  });
}

kiln_status kiln_variant_from_json(const char* json, kiln_variant** variant) {
  return guard([&] {
    kiln_variant*& handle = result("variant", variant);
    handle = new kiln_variant{kiln::Variant::from_json(&deref("json", json))};
  });
}

void kiln_variant_destroy(kiln_variant* variant) { delete variant; }
