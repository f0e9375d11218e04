// Kiln for C99, and for any language that can call it. docs/c.md shows how the parts fit, and the
// C++ headers say more of each field and function of the same name.
//
// - A function that fails returns a status other than KILN_OK, and sets each new handle to null.
// - An argument may be null only where that is said. Kiln copies the strings and structs that it
//   is given.
// - Start each struct from zeros: a field that is 0 takes its default.
// - A struct that begins with `struct_size` may grow in a later release. Set that to its `sizeof`.
//   The others never change. No struct has padding.
// - Any threads may use a handle at once, until one destroys it. Destroying null does nothing.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kiln/export.h"

#ifdef __cplusplus
extern "C" {
#endif
// NOLINTBEGIN(modernize-use-using)

// ---- Errors

/// A later release may add codes.
typedef int32_t kiln_status;
enum {
  KILN_OK = 0,
  KILN_ERROR_INVALID_ARGUMENT = 1,  ///< A bad pointer, struct, shape, type, size, device or option.
  KILN_ERROR_LAYOUT = 2,            ///< Strides or an alignment that the kernel cannot take.
  KILN_ERROR_UNAVAILABLE = 3,       ///< A compiler, driver or device is missing.
  KILN_ERROR_COMPILE = 4,           ///< The compiler refused the source. The message holds its log.
  KILN_ERROR_WORKER = 5,            ///< The compiler's process crashed, hung, or could not start.
  KILN_ERROR_DRIVER = 6,            ///< The device refused a binary, an allocation or a launch.
  KILN_ERROR_CACHE = 7,             ///< `kiln_prewarm` cannot write the cache.
  KILN_ERROR_NOT_CACHED = 8,        ///< A miss, where compiling is turned off.
  KILN_ERROR_OUT_OF_MEMORY = 9,     ///< For Kiln's own data, on the host.
  KILN_ERROR_CANCELLED = 10,        ///< A `progress` callback asked to stop.
  KILN_ERROR_INTERNAL = 11,         ///< Anything else: a fault of Kiln's, or of an added target's.
  KILN_PENDING = 12                 ///< From `kiln_future_wait`, and no failure: not ready yet.
};

/// Such as "invalid_argument", or "unknown". A string literal.
KILN_API const char* kiln_status_name(kiln_status status);
/// The message of this thread's latest failure, or "" if it has had none. Valid until its next.
KILN_API const char* kiln_last_error(void);
/// Likewise the argument of a launch that was at fault, such as "k"; otherwise "".
KILN_API const char* kiln_last_error_argument(void);

/// The library's version, such as "0.1.0". Never freed.
KILN_API const char* kiln_version(void);

// ---- Tensors

/// The default is off, unless the field names another source.
typedef int32_t kiln_switch;
enum { KILN_DEFAULT = 0, KILN_ON = 1, KILN_OFF = -1 };

typedef int32_t kiln_dtype;
enum {
  KILN_DTYPE_FP32 = 1,
  KILN_DTYPE_FP16 = 2,
  KILN_DTYPE_BF16 = 3,
  KILN_DTYPE_FP8 = 4,  ///< e4m3fn.
  KILN_DTYPE_INT32 = 5,
  KILN_DTYPE_INT64 = 6,
  KILN_DTYPE_BOOL = 7,  ///< A byte.
  KILN_DTYPE_UINT8 = 8,
  KILN_DTYPE_FP8_E5M2 = 9,
  KILN_DTYPE_FP8_E4M3FNUZ = 10,
  KILN_DTYPE_INT8 = 11,
  KILN_DTYPE_FP4 = 12,  ///< A byte of two e2m1 values.
  KILN_DTYPE_UE8M0 = 13
};

typedef int32_t kiln_device_kind;
enum { KILN_DEVICE_CPU = 1, KILN_DEVICE_CUDA = 2, KILN_DEVICE_HIP = 3, KILN_DEVICE_EXTERNAL = 4 };

typedef struct kiln_device {
  kiln_device_kind kind;
  int32_t index;
} kiln_device;

/// A `cudaStream_t` or `hipStream_t`, or null for the default stream. The CPU ignores it.
typedef void* kiln_stream;

enum { KILN_MAX_RANK = 4 };

/// A view of memory that the caller owns. One of all zeros is "not given"; any other needs its
/// dtype, device, shape and strides.
typedef struct kiln_tensor {
  void* data;
  kiln_dtype dtype;
  kiln_device device;
  int32_t rank;
  int64_t shape[KILN_MAX_RANK];
  int64_t strides[KILN_MAX_RANK];  ///< In elements.
} kiln_tensor;

/// Sets the strides that are row-major for its rank and shape.
KILN_API kiln_status kiln_tensor_fill_strides(kiln_tensor* tensor);

// ---- Runtimes

/// Targets, a cache on disk and a memo of loaded kernels.
typedef struct kiln_runtime kiln_runtime;

typedef int32_t kiln_log_level;
enum { KILN_LOG_WARNING = 1, KILN_LOG_INFO = 2 };

/// A field that is 0 takes the environment variable named beside it.
typedef struct kiln_runtime_options {
  size_t struct_size;
  const char* cache_dir;       ///< KILN_CACHE_DIR
  int64_t cache_size;          ///< KILN_CACHE_SIZE, in bytes; -1 is no limit.
  const char* const* bundles;  ///< KILN_BUNDLES
  size_t bundle_count;
  const char* remote;          ///< KILN_REMOTE
  const char* remote_secret;   ///< KILN_REMOTE_SECRET
  int64_t remote_timeout_ms;   ///< KILN_REMOTE_TIMEOUT
  const char* nvrtc;           ///< KILN_NVRTC
  const char* hiprtc;          ///< KILN_HIPRTC
  const char* clang;           ///< KILN_CLANG
  const char* corex;           ///< KILN_COREX
  const char* worker;          ///< KILN_WORKER
  const char* cpu_isa;         ///< KILN_CPU_ISA
  const char* record;          ///< KILN_RECORD
  kiln_switch cache_shared;    ///< KILN_CACHE_SHARED
  kiln_switch check;           ///< KILN_CHECK
  kiln_switch no_compile;      ///< KILN_NO_COMPILE
  int32_t memo_capacity;       ///< Kernels kept loaded: by default 256; -1 is none.
  int64_t compile_timeout_ms;  ///< By default two minutes.
  /// Gets every note, from any thread, until the runtime is destroyed. `text` lasts for the call.
  /// If null, warnings go to standard error, and with KILN_LOG so does the rest.
  void (*log)(void* user, kiln_log_level level, const char* text);
  void* log_user;
  const char* remote_ca;         ///< KILN_REMOTE_CA
  kiln_switch read_environment;  ///< By default on. If off, no KILN_ variable is read.
  int32_t reserved;              ///< Must be 0.
} kiln_runtime_options;

typedef struct kiln_stats {
  size_t struct_size;
  uint64_t compiles;     ///< Binaries.
  uint64_t disk_hits;    ///< Binaries from the cache directory.
  uint64_t bundle_hits;  ///< Binaries.
  uint64_t remote_hits;  ///< Binaries.
  uint64_t memory_hits;  ///< Calls that found their kernel loaded.
  double compile_seconds;
} kiln_stats;

/// Touches neither a GPU nor the disk. `options` may be null.
KILN_API kiln_status kiln_runtime_create(const kiln_runtime_options* options,
                                         kiln_runtime** runtime);
/// The one that C++ and Python use too, made from the environment. Destroying it does nothing.
KILN_API kiln_status kiln_default_runtime(kiln_runtime** runtime);
/// Waits for what `kiln_get_kernel_async` has begun. Kernels, futures and buffers stay valid.
KILN_API void kiln_runtime_destroy(kiln_runtime* runtime);
KILN_API kiln_status kiln_runtime_stats(const kiln_runtime* runtime, kiln_stats* stats);
/// With the environment and the defaults applied, in the form that `kiln_runtime_create` takes. A
/// text that is not set is null. The strings, secrets among them, last as long as the runtime.
KILN_API kiln_status kiln_runtime_get_options(const kiln_runtime* runtime,
                                              kiln_runtime_options* options);

// ---- Variants: attention of your own, as docs/variants.md describes

/// A checked `kiln_variant_source`.
typedef struct kiln_variant kiln_variant;
/// What a launch gives for a variant's parameters. Launches may share one at once, but all except
/// one then allocate a copy, so give each thread its own. Do not set it during such a call.
typedef struct kiln_variant_values kiln_variant_values;

typedef struct kiln_variant_parameter {
  const char* name;
  const char* axes;  ///< A letter of `bhqk*` for each axis of a tensor; null for a scalar.
  kiln_dtype dtype;  ///< By default FP32.
  int32_t reserved;  ///< Must be 0.
} kiln_variant_parameter;

/// Each text is C++: an expression, or statements that return one. Any may be null, but not all.
typedef struct kiln_variant_source {
  size_t struct_size;
  const char* score;      ///< The new score of a pair.
  const char* mask;       ///< Whether the query sees the key.
  const char* first_key;  ///< The query sees no key before this,
  const char* last_key;   ///< and none after this.
  const kiln_variant_parameter* parameters;
  size_t parameter_count;
} kiln_variant_source;

/// Fails for a bad name or parameter. A mistake in the C++ shows in `kiln_get_kernel`.
KILN_API kiln_status kiln_variant_create(const kiln_variant_source* source, kiln_variant** variant);
/// A tensor "attn_mask" with the last `rank` axes of `[B, H, Sq, Sk]`. A boolean one is true where
/// a key is seen, and any other is added to the scores.
KILN_API kiln_status kiln_variant_tensor_mask(kiln_dtype dtype, int32_t rank,
                                              kiln_variant** variant);
/// As a manifest holds it.
KILN_API kiln_status kiln_variant_from_json(const char* json, kiln_variant** variant);
/// Its kernels and futures stay valid.
KILN_API void kiln_variant_destroy(kiln_variant* variant);

KILN_API kiln_status kiln_variant_values_create(kiln_variant_values** values);
// These replace what the name had, and allocate only for a new one. A launch checks the names and
// types. A boolean scalar is the integer 0 or 1.
KILN_API kiln_status kiln_variant_values_set_int(kiln_variant_values* values, const char* name,
                                                 int64_t value);
KILN_API kiln_status kiln_variant_values_set_float(kiln_variant_values* values, const char* name,
                                                   double value);
/// Keeps a copy of the view, and not of the memory.
KILN_API kiln_status kiln_variant_values_set_tensor(kiln_variant_values* values, const char* name,
                                                    const kiln_tensor* tensor);
KILN_API void kiln_variant_values_destroy(kiln_variant_values* values);

// ---- Getting kernels

/// Every binary that the launches of one shape can need, loaded on one device.
typedef struct kiln_kernel kiln_kernel;
/// A kernel that is on its way.
typedef struct kiln_future kiln_future;

typedef int32_t kiln_topology;
enum { KILN_TOPOLOGY_DENSE = 1, KILN_TOPOLOGY_VARLEN = 2, KILN_TOPOLOGY_PAGED = 3 };

typedef int32_t kiln_mask;
enum { KILN_MASK_FULL = 1, KILN_MASK_CAUSAL = 2, KILN_MASK_WINDOW = 3 };

typedef int32_t kiln_rope;
enum { KILN_ROPE_NONE = 1, KILN_ROPE_NEOX = 2, KILN_ROPE_INTERLEAVED = 3 };

typedef int32_t kiln_sparse;
enum { KILN_SPARSE_NONE = 1, KILN_SPARSE_KEYS = 2, KILN_SPARSE_SLOTS = 3, KILN_SPARSE_BLOCKS = 4 };

/// What is compiled in. Batch size, lengths, strides and all values are launch arguments.
typedef struct kiln_shape {
  size_t struct_size;
  int64_t q_heads;
  int64_t kv_heads;  ///< By default `q_heads`.
  int64_t head_dim;
  int64_t v_head_dim;      ///< By default `head_dim`.
  int64_t page_size;       ///< For the paged topology alone.
  kiln_topology topology;  ///< By default dense.
  kiln_dtype dtype;        ///< Of q. It has no default.
  kiln_dtype kv_dtype;     ///< By default `dtype`; or any FP8 under 16-bit queries.
  kiln_mask mask;          ///< By default full.
  kiln_rope rope;          ///< By default none.
  kiln_switch softcap;
  kiln_switch alibi;
  kiln_switch sinks;
  const kiln_variant* variant;
  kiln_dtype out_dtype;  ///< FP8 for a result that is quantised.
  kiln_sparse sparse;    ///< By default none.
  int64_t index_block;
  int64_t scale_group, kv_tail;
  kiln_dtype scale_dtype;  ///< If k and v have scales for each token.
  int32_t reserved;        ///< Must be 0.
} kiln_shape;

typedef struct kiln_kernel_options {
  size_t struct_size;
  const char* target;   ///< Such as "sm_90". By default that of `device`.
  kiln_device device;   ///< By default the calling thread's current GPU, else the CPU.
  const char* prefill;  ///< Forces a kernel, such as "tile:keys=64".
  const char* decode;   ///< Likewise for decode.
} kiln_kernel_options;

typedef struct kiln_kernel_info {
  size_t struct_size;
  const char* target;  ///< Lasts as long as the kernel.
  kiln_device device;  ///< Zeros if this machine lacks the target, and so cannot launch.
  int32_t binaries;
  int32_t compiled;  ///< Of those; the rest came from the cache.
} kiln_kernel_info;

/// From the memo, else the cache, else the compiler. `options` may be null.
KILN_API kiln_status kiln_get_kernel(kiln_runtime* runtime, const kiln_shape* shape,
                                     const kiln_kernel_options* options, kiln_kernel** kernel);
KILN_API kiln_status kiln_kernel_get_info(const kiln_kernel* kernel, kiln_kernel_info* info);
KILN_API void kiln_kernel_destroy(kiln_kernel* kernel);

/// `kiln_get_kernel` for the device that is current now, on a thread of Kiln's. This fails only for
/// structs that cannot be read; every other error comes from `kiln_future_wait`.
KILN_API kiln_status kiln_get_kernel_async(kiln_runtime* runtime, const kiln_shape* shape,
                                           const kiln_kernel_options* options,
                                           kiln_future** future);
/// Gives a new handle or the error, as often as it is asked; or KILN_PENDING once the time is up.
/// A `timeout_ms` of 0 polls, and -1 is no limit.
KILN_API kiln_status kiln_future_wait(const kiln_future* future, int64_t timeout_ms,
                                      kiln_kernel** kernel);
/// Neither waits nor cancels.
KILN_API void kiln_future_destroy(kiln_future* future);

// ---- Launching

/// The plan of one step of a server, which `kiln_kernel_schedule` fills in. It owns nothing.
typedef struct kiln_schedule {
  void* memory;
  size_t size;
  int64_t made_for[24];  ///< Kiln's own record of the call.
} kiln_schedule;

/// One call. kiln/kernel.h gives each tensor's axes, and docs/semantics.md what is computed.
typedef struct kiln_arguments {
  size_t struct_size;
  kiln_tensor q, k, v, out;
  kiln_tensor lse;  ///< Optional output.

  kiln_tensor cu_seqlens_q, cu_seqlens_k;
  kiln_tensor block_table, cache_lens;
  kiln_tensor k_new, v_new;

  // 0 is a real scale and a real window, so each has a switch. A value without it is refused.
  kiln_switch has_scale;  ///< If off, the scale is 1 / sqrt(head_dim).
  float scale;
  float softcap;
  kiln_switch has_window;             ///< If off, both sides are unlimited.
  int64_t window_left, window_right;  ///< Inclusive; -1 is unlimited.
  kiln_tensor alibi_slopes, sinks;
  kiln_tensor rope_cos, rope_sin;

  // What a stored FP8 value is multiplied by: a tensor or a number, by default 1.
  kiln_tensor q_scale_tensor, k_scale_tensor, v_scale_tensor;
  float q_scale, k_scale, v_scale;

  int32_t num_splits;  ///< By default as many as fill the chip.
  kiln_switch batch_invariant;
  int32_t reserved;  ///< Must be 0.
  void* workspace;   ///< On the kernel's device. Pages and RoPE need it; the rest gain.
  size_t workspace_size;

  const kiln_variant_values* variant_values;  ///< One for each parameter of the shape's variant.

  // With cu_seqlens_q: the rows of no sequence get zeros in this result. Otherwise they stay.
  kiln_switch zero_padding_out, zero_padding_lse;

  const kiln_schedule* schedule;  ///< Optional, for paged.

  kiln_tensor table_rows, table_starts;
  kiln_tensor out_scale_tensor;  ///< What an FP8 result is divided by: this, or a number.
  float out_scale;
  int32_t query_block;  ///< With KILN_SPARSE_BLOCKS.

  kiln_tensor q_tail;
  kiln_tensor k_group_scales, v_group_scales, k_tail, v_tail;
  kiln_tensor key_indices, index_lens, extra_indices, extra_lens;
  kiln_tensor extra_k, extra_k_group_scales, extra_k_tail;
  kiln_tensor max_logits;
} kiln_arguments;

/// Upper bounds on the launches that one workspace must serve.
typedef struct kiln_launch_bounds {
  size_t struct_size;
  int64_t batch;
  int64_t q_tokens;   ///< In all sequences together.
  int64_t kv_tokens;  ///< Likewise. Matters only for dense and varlen with RoPE.
  int32_t num_splits;
  kiln_switch batch_invariant;
} kiln_launch_bounds;

/// Checks the arguments, then queues the work; if it fails for an argument, nothing was queued.
/// Never compiles, locks, allocates on a GPU or waits for one, so a CUDA graph can capture it.
KILN_API kiln_status kiln_kernel_launch(const kiln_kernel* kernel, const kiln_arguments* arguments,
                                        kiln_stream stream);
/// Bytes that are enough for every launch within the bounds, whatever its lengths.
KILN_API kiln_status kiln_kernel_workspace_size(const kiln_kernel* kernel,
                                                const kiln_launch_bounds* bounds, size_t* bytes);
/// Bytes that these arguments need. Checks them as a launch does, but for the workspace.
KILN_API kiln_status kiln_kernel_workspace_size_for(const kiln_kernel* kernel,
                                                    const kiln_arguments* arguments, size_t* bytes);

/// Queues the planning of a paged step into `size` bytes of the device's `memory`. It takes the
/// arguments of the step's launches, needs no `out` or `workspace`, and is as safe to capture. To
/// refill a schedule, call this again with its memory.
KILN_API kiln_status kiln_kernel_schedule(const kiln_kernel* kernel,
                                          const kiln_arguments* arguments, void* memory,
                                          size_t size, kiln_stream stream, kiln_schedule* schedule);
/// Bytes of that memory that are enough for every step within the bounds.
KILN_API kiln_status kiln_kernel_schedule_size(const kiln_kernel* kernel,
                                               const kiln_launch_bounds* bounds, size_t* bytes);

/// Fills both lists of a block mask, and their lengths, from the variant's mask.
KILN_API kiln_status kiln_kernel_map_blocks(const kiln_kernel* kernel,
                                            const kiln_arguments* arguments, kiln_stream stream);

// ---- Writing a cache

/// Stores keys and values by slot.
typedef struct kiln_write_kernel kiln_write_kernel;

/// Row t of `k` and `v` goes to page `slots[t] / page_size`. A slot outside the pool is skipped.
typedef struct kiln_write_arguments {
  size_t struct_size;
  kiln_tensor k, v;
  kiln_tensor k_cache, v_cache;
  kiln_tensor slots;
  kiln_tensor k_scale_tensor, v_scale_tensor;  ///< For an FP8 cache: these, or numbers.
  float k_scale, v_scale;
  kiln_tensor k_group_scales, v_group_scales, k_tail, v_tail;
} kiln_write_arguments;

/// For a paged shape without RoPE. `options` may be null.
KILN_API kiln_status kiln_get_write_kernel(kiln_runtime* runtime, const kiln_shape* shape,
                                           const kiln_kernel_options* options,
                                           kiln_write_kernel** kernel);
KILN_API kiln_status kiln_write_kernel_launch(const kiln_write_kernel* kernel,
                                              const kiln_write_arguments* arguments,
                                              kiln_stream stream);
KILN_API void kiln_write_kernel_destroy(kiln_write_kernel* kernel);

// ---- Quantizing

/// Makes the inputs of native FP8 attention.
typedef struct kiln_quantize_kernel kiln_quantize_kernel;

/// `out = x / scale` in FP8. Both are `[B, S, H, D]` or `[T, H, D]`.
typedef struct kiln_quantize_arguments {
  size_t struct_size;
  kiln_tensor x, out;
  kiln_tensor scale_tensor;  ///< This, or a number.
  float scale;
  kiln_switch hadamard;  ///< For q and k: transforms each row first, so that it rounds better.
} kiln_quantize_arguments;

/// `dtype` is that of x. `options` may be null.
KILN_API kiln_status kiln_get_quantize_kernel(kiln_runtime* runtime, kiln_dtype dtype,
                                              const kiln_kernel_options* options,
                                              kiln_quantize_kernel** kernel);
KILN_API kiln_status kiln_quantize_kernel_launch(const kiln_quantize_kernel* kernel,
                                                 const kiln_quantize_arguments* arguments,
                                                 kiln_stream stream);
KILN_API void kiln_quantize_kernel_destroy(kiln_quantize_kernel* kernel);

// ---- Merging

/// Joins two results of the same queries over disjoint keys.
typedef struct kiln_merge_kernel kiln_merge_kernel;

/// Results are `[..., H, D]`, and LSEs fp32 `[..., H]`. The outputs may be either side's tensors.
typedef struct kiln_merge_arguments {
  size_t struct_size;
  kiln_tensor out_a, lse_a;
  kiln_tensor out_b, lse_b;
  kiln_tensor out;
  kiln_tensor lse;  ///< Optional.
} kiln_merge_arguments;

/// `options` may be null.
KILN_API kiln_status kiln_get_merge_kernel(kiln_runtime* runtime, kiln_dtype dtype,
                                           const kiln_kernel_options* options,
                                           kiln_merge_kernel** kernel);
KILN_API kiln_status kiln_merge_kernel_launch(const kiln_merge_kernel* kernel,
                                              const kiln_merge_arguments* arguments,
                                              kiln_stream stream);
KILN_API void kiln_merge_kernel_destroy(kiln_merge_kernel* kernel);

// ---- Prewarming

typedef struct kiln_prewarm_options {
  size_t struct_size;
  /// Each is a Hugging Face `config.json`, a model's folder, a manifest or a record.
  const char* const* files;
  size_t file_count;
  /// Each field that is not 0 replaces that field in every shape of the files. With no file, this
  /// is the one shape, as `kiln_get_kernel` takes it.
  const kiln_shape* shape;
  const kiln_kernel_options* kernel_options;  ///< Likewise. A target needs no device here.
  int64_t tp;                                 ///< The ranks that share out the heads.
  kiln_switch merge;                          ///< Adds the merge kernel for each dtype.
  int32_t jobs;  ///< Compilers that run at once: by default one for each CPU.
  /// Called on the calling thread, with counts of binaries: before any compile, then as they
  /// finish. A result other than 0 cancels, once those in progress are stored.
  int32_t (*progress)(void* user, size_t done, size_t total);
  void* progress_user;
  /// Such as "vllm": a config gives just what Kiln's back end for it asks for.
  const char* engine;
  kiln_switch write_cache;  ///< Takes only that kernel of each shape.
  kiln_switch quantize;     ///< Adds that kernel for each dtype.
  const char* kv_format;    ///< Such as "nvfp4": that of a config's caches.
} kiln_prewarm_options;

typedef struct kiln_prewarm_report {
  size_t struct_size;
  size_t kernels;
  size_t failed;            ///< Of those.
  size_t compiled, cached;  ///< Binaries.
} kiln_prewarm_report;

/// Fills the cache, and loads nothing. A kernel that fails stops no other: the first gives the
/// status, and the rest go to the log. `report` may be null; it is zeros unless all were tried.
KILN_API kiln_status kiln_prewarm(kiln_runtime* runtime, const kiln_prewarm_options* options,
                                  kiln_prewarm_report* report);

// ---- Device memory, for programs that have no allocator of their own

typedef struct kiln_buffer kiln_buffer;

/// On the kernel's device, and aligned to 256 bytes. It may outlive the kernel.
KILN_API kiln_status kiln_buffer_create(const kiln_kernel* kernel, size_t bytes,
                                        kiln_buffer** buffer);
KILN_API kiln_status kiln_buffer_data(const kiln_buffer* buffer, void** data);
// These move its first `bytes` after the stream's earlier work, and return when done.
KILN_API kiln_status kiln_buffer_upload(const kiln_buffer* buffer, const void* from, size_t bytes,
                                        kiln_stream stream);
KILN_API kiln_status kiln_buffer_download(const kiln_buffer* buffer, void* to, size_t bytes,
                                          kiln_stream stream);
KILN_API void kiln_buffer_destroy(kiln_buffer* buffer);

// NOLINTEND(modernize-use-using)
#ifdef __cplusplus
}
#endif
