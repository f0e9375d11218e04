#include "lib/prewarm/plan.h"

#include "base/text.h"
#include "kiln/runtime.h"
#include "lib/json/input.h"
#include "lib/manifest/choices.h"
#include "lib/manifest/manifest.h"
#include "lib/manifest/record.h"
#include "lib/models/config.h"
#include "lib/models/engines.h"

namespace kiln {
namespace warm {
namespace {

/// Lines that a tool has turned into an array, or that were pasted into `shapes`, are a manifest.
bool is_record(std::string_view text) {
  return text.find(fmt::format("\"{}\"", record_key)) != std::string_view::npos &&
         !trimmed(text).starts_with('[') && !is_one_value(text);
}

bool is_manifest(const Json& root) {
  const auto has = [&](std::string_view key) { return root.contains(std::string(key)); };
  // A model's config may have a key called `quantize` too, among others.
  const bool quantizes =
      has("quantize") && std::ssize(root) == 1 + int(has("dtype")) + int(has("target"));
  return root.is_array() || has("shapes") || has("q_heads") || has("merge") || quantizes ||
         has(record_key);
}

/// Names a choice that does. Null if none is made.
const char* needs_config(const ShapeChoices& choices) {
  return !choices.engine.empty() ? "an engine" : !choices.kv_format.empty() ? "kv_format" : nullptr;
}

std::int64_t default_page_size(const Engine& engine, const std::string& target) {
  if (engine.page_size == engine.cpu_page_size) return engine.page_size;
  const bool cpu = (target.empty() ? default_runtime().target()->info().name : target) == "cpu";
  return cpu ? engine.cpu_page_size : engine.page_size;
}

PageSize pages_of(const Engine& engine, std::span<const KernelRequest> model) {
  return [&engine, model](const KernelRequest& kernel, const Shape& base, std::int64_t ranks) {
    const std::int64_t given = kernel.shape.page_size;
    const std::int64_t usual = given != 0 ? given : default_page_size(engine, kernel.target);
    return engine.fitted_page_size ? engine.fitted_page_size(usual, base, model, ranks) : usual;
  };
}

}  // namespace

PrewarmPlan read_file(std::string_view bytes, const ShapeChoices& choices) {
  const std::string text = to_utf8(bytes);
  PrewarmPlan plan;
  if (is_record(text)) {
    read_record(text, choices, plan);
  } else if (const Json root = parse_json(text); is_manifest(root)) {
    read_manifest({root, ""}, choices, plan);
  } else {
    read_config({root, ""}, choices, plan);
    return plan;
  }
  if (const char* what = needs_config(choices))
    reject("it lists shapes, and {} needs a model's config.json", what);
  if (plan.kernels.empty()) reject("it lists no shapes");
  return plan;
}

}  // namespace warm

PrewarmPlan plan_prewarm(const std::vector<std::filesystem::path>& files,
                         const ShapeChoices& choices) {
  PrewarmPlan plan;
  std::vector<std::vector<KernelRequest>> groups(1);  // Of bases, whose pages are fitted together.
  const warm::Engine& engine = warm::engine_named(choices.engine);
  if (files.empty()) {
    if (const char* what = warm::needs_config(choices))
      reject("{} needs a model's config.json", what);
    groups.back().push_back(warm::base_for(choices, ShapeChoices::default_shape));
  }
  for (std::filesystem::path file : files) {
    const auto about = [&](std::string_view text) {
      return fmt::format("{}: {}", file == "-" ? "standard input" : file.string(), text);
    };
    try {
      file = warm::file_at(file);
      const PrewarmPlan part = warm::read_file(warm::read_bytes(file), choices);
      if (engine.fitted_page_size) groups.emplace_back();
      std::ranges::copy(part.kernels, std::back_inserter(groups.back()));
      for (const std::string& note : part.notes) plan.notes.push_back(about(note));
      for (const std::string& warning : part.warnings) plan.warnings.push_back(about(warning));
    } catch (const Error& error) {
      throw Error(error.code(), about(error.what()));
    }
  }
  std::set<Topology> used;
  for (const std::vector<KernelRequest>& bases : groups) {
    used.merge(warm::add_combinations(warm::without_repeats(bases), choices, plan.kernels,
                                      warm::pages_of(engine, bases)));
  }
  warm::reject_unused_choices(choices, used);
  plan.kernels = warm::without_repeats(plan.kernels);
  return plan;
}

}  // namespace kiln
