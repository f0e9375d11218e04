// Filling the cache ahead of time: which kernels to compile, and what came of it.
// docs/prewarm.md gives the files' formats.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "kiln/error.h"
#include "kiln/kernel.h"
#include "kiln/shape.h"

namespace kiln {

/// A call of `get_kernel` or its like, as data. The names are those of `KernelOptions`.
struct KernelRequest {
  Shape shape{};
  DType dtype = DType::bf16;
  std::string target{};
  std::string prefill{}, decode{};
  bool merge = false;        ///< The merge kernel, for which only `dtype` and `target` matter.
  bool write_cache = false;  ///< Of the shape's kernels, only that of `get_write_kernel`.
  bool quantize = false;     ///< The kernel of `get_quantize_kernel`, which has no shape either.

  bool operator==(const KernelRequest&) const = default;
};

/// One line for people, such as "dense bf16 32/8 heads d128 causal for sm_90".
KILN_API std::string describe(const KernelRequest& request);

/// What the engine decides. A list that is not empty replaces that field of each shape, and every
/// combination of the values is a kernel.
struct ShapeChoices {
  static constexpr std::int64_t default_page_size = 16;
  static constexpr Shape default_shape{.q_heads = 32, .head_dim = 128};  ///< With no file.

  std::vector<Topology> topology{};
  std::vector<std::int64_t> q_heads{}, kv_heads{}, head_dim{}, v_head_dim{};
  std::vector<std::int64_t> page_size{};  ///< Of the paged shapes.
  std::vector<DType> dtype{};
  std::vector<std::optional<DType>> kv_dtype{};  ///< `nullopt`: that of q.
  std::vector<Mask> mask{};
  std::vector<bool> softcap{}, alibi{}, sinks{};
  std::vector<Rope> rope{};
  std::vector<Variant> variant{};
  std::vector<std::string> target{};
  std::vector<std::string> prefill{};
  std::vector<std::string> decode{};  ///< Of the dense and paged shapes.
  /// Tensor parallelism: the ranks that share out the heads. Too few KV heads are replicated.
  std::vector<std::int64_t> tp{};
  bool merge = false;  ///< Adds the merge kernel for each dtype and target.
  std::vector<std::optional<DType>> out_dtype{};
  bool write_cache = false;  ///< Takes only that kernel of each shape.
  /// "vllm", "sglang" or "transformers": a config gives just what Kiln's back end for it asks for.
  std::string engine{};
  std::vector<Sparse> sparse{};
  std::vector<std::int64_t> index_block{};
  std::vector<std::optional<DType>> scale_dtype{};
  std::vector<std::int64_t> scale_group{}, kv_tail{};
  /// An engine's name for a format with scales for each token, such as "nvfp4": for a config's
  /// caches.
  std::string kv_format{};
  bool quantize = false;  ///< Adds that kernel for each dtype and target.

  bool operator==(const ShapeChoices&) const = default;
};

struct PrewarmPlan {
  // Input past one of these is refused.
  static constexpr std::size_t max_file_bytes = 8 << 20;
  static constexpr std::size_t max_nesting = 64;
  static constexpr std::size_t max_kernels = 20'000;

  std::vector<KernelRequest> kernels{};  ///< Each once.
  std::vector<std::string> notes{};      ///< What was assumed where a file is silent.
  std::vector<std::string> warnings{};   ///< What was not understood, so a kernel may be missing.
};

/// The kernels that the files need under the choices. Each file is a Hugging Face `config.json`, a
/// model's folder, a manifest or a record; "-" is standard input. With no file, the choices apply
/// to a dense bf16 shape with 32 heads of 128. Throws `invalid_argument` for a file that is
/// missing, malformed or ambiguous. A shape for which Kiln has no kernel stays, and fails in
/// `prewarm`.
KILN_API PrewarmPlan plan_prewarm(const std::vector<std::filesystem::path>& files,
                                  const ShapeChoices& choices = {});

struct KernelOutcome {
  KernelRequest kernel;  ///< With its target named, if it has one.
  std::optional<Error> error{};
};

struct PrewarmProgress {
  std::size_t done = 0, total = 0;       ///< Binaries, those that failed among them.
  std::vector<KernelOutcome> settled{};  ///< The kernels that are new since the last report.
};

struct PrewarmOptions {
  int jobs = 0;  ///< Compilers that run at once. 0: one for each CPU that this process may use.
  /// Called on the calling thread: first before any compile, then as binaries finish. If it throws,
  /// those in progress are finished and stored, no more start, and `prewarm` throws the same.
  std::function<void(const PrewarmProgress&)> progress{};
};

struct PrewarmedBinary {
  std::string target;
  BinaryInfo info;
};

struct PrewarmReport {
  std::vector<PrewarmedBinary> binaries{};  ///< Each once, however many kernels share it.
  std::size_t compiled = 0, cached = 0;     ///< Of those.
  std::vector<KernelOutcome> failures{};    ///< The kernels that are not ready.
};

}  // namespace kiln
