// As release 0.1.0 had it, less its comments. Never bring it up to date.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kiln/export.h"

#ifdef __cplusplus
extern "C" {
#endif
typedef int32_t kiln_status;
enum {
  KILN_OK = 0,
  KILN_ERROR_INVALID_ARGUMENT = 1,
  KILN_ERROR_LAYOUT = 2,
  KILN_ERROR_UNAVAILABLE = 3,
  KILN_ERROR_COMPILE = 4,
  KILN_ERROR_WORKER = 5,
  KILN_ERROR_DRIVER = 6,
  KILN_ERROR_CACHE = 7,
  KILN_ERROR_NOT_CACHED = 8,
  KILN_ERROR_OUT_OF_MEMORY = 9,
  KILN_ERROR_CANCELLED = 10,
  KILN_ERROR_INTERNAL = 11,
  KILN_PENDING = 12
};
KILN_API const char* kiln_status_name(kiln_status status);
KILN_API const char* kiln_last_error(void);
KILN_API const char* kiln_last_error_argument(void);
KILN_API const char* kiln_version(void);
typedef int32_t kiln_switch;
enum { KILN_DEFAULT = 0, KILN_ON = 1, KILN_OFF = -1 };

typedef int32_t kiln_dtype;
enum {
  KILN_DTYPE_FP32 = 1,
  KILN_DTYPE_FP16 = 2,
  KILN_DTYPE_BF16 = 3,
  KILN_DTYPE_FP8 = 4,
  KILN_DTYPE_INT32 = 5,
  KILN_DTYPE_INT64 = 6,
  KILN_DTYPE_BOOL = 7
};

typedef int32_t kiln_device_kind;
enum { KILN_DEVICE_CPU = 1, KILN_DEVICE_CUDA = 2, KILN_DEVICE_HIP = 3, KILN_DEVICE_EXTERNAL = 4 };

typedef struct kiln_device {
  kiln_device_kind kind;
  int32_t index;
} kiln_device;
typedef void* kiln_stream;

enum { KILN_MAX_RANK = 4 };
typedef struct kiln_tensor {
  void* data;
  kiln_dtype dtype;
  kiln_device device;
  int32_t rank;
  int64_t shape[KILN_MAX_RANK];
  int64_t strides[KILN_MAX_RANK];
} kiln_tensor;
KILN_API kiln_status kiln_tensor_fill_strides(kiln_tensor* tensor);
typedef struct kiln_runtime kiln_runtime;

typedef int32_t kiln_log_level;
enum { KILN_LOG_WARNING = 1, KILN_LOG_INFO = 2 };
typedef struct kiln_runtime_options {
  size_t struct_size;
  const char* cache_dir;
  int64_t cache_size;
  const char* const* bundles;
  size_t bundle_count;
  const char* remote;
  const char* remote_secret;
  int64_t remote_timeout_ms;
  const char* nvrtc;
  const char* hiprtc;
  const char* clang;
  const char* corex;
  const char* worker;
  const char* cpu_isa;
  const char* record;
  kiln_switch cache_shared;
  kiln_switch check;
  kiln_switch no_compile;
  int32_t memo_capacity;
  int64_t compile_timeout_ms;
  void (*log)(void* user, kiln_log_level level, const char* text);
  void* log_user;
} kiln_runtime_options;

typedef struct kiln_stats {
  size_t struct_size;
  uint64_t compiles;
  uint64_t disk_hits;
  uint64_t bundle_hits;
  uint64_t remote_hits;
  uint64_t memory_hits;
  double compile_seconds;
} kiln_stats;
KILN_API kiln_status kiln_runtime_create(const kiln_runtime_options* options,
                                         kiln_runtime** runtime);
KILN_API kiln_status kiln_default_runtime(kiln_runtime** runtime);
KILN_API void kiln_runtime_destroy(kiln_runtime* runtime);
KILN_API kiln_status kiln_runtime_stats(const kiln_runtime* runtime, kiln_stats* stats);
typedef struct kiln_variant kiln_variant;
typedef struct kiln_variant_values kiln_variant_values;

typedef struct kiln_variant_parameter {
  const char* name;
  const char* axes;
  kiln_dtype dtype;
  int32_t reserved;
} kiln_variant_parameter;
typedef struct kiln_variant_source {
  size_t struct_size;
  const char* score;
  const char* mask;
  const char* first_key;
  const char* last_key;
  const kiln_variant_parameter* parameters;
  size_t parameter_count;
} kiln_variant_source;
KILN_API kiln_status kiln_variant_create(const kiln_variant_source* source, kiln_variant** variant);
KILN_API kiln_status kiln_variant_tensor_mask(kiln_dtype dtype, int32_t rank,
                                              kiln_variant** variant);
KILN_API kiln_status kiln_variant_from_json(const char* json, kiln_variant** variant);
KILN_API void kiln_variant_destroy(kiln_variant* variant);

KILN_API kiln_status kiln_variant_values_create(kiln_variant_values** values);
KILN_API kiln_status kiln_variant_values_set_int(kiln_variant_values* values, const char* name,
                                                 int64_t value);
KILN_API kiln_status kiln_variant_values_set_float(kiln_variant_values* values, const char* name,
                                                   double value);
KILN_API kiln_status kiln_variant_values_set_tensor(kiln_variant_values* values, const char* name,
                                                    const kiln_tensor* tensor);
KILN_API void kiln_variant_values_destroy(kiln_variant_values* values);
typedef struct kiln_kernel kiln_kernel;
typedef struct kiln_future kiln_future;

typedef int32_t kiln_topology;
enum { KILN_TOPOLOGY_DENSE = 1, KILN_TOPOLOGY_VARLEN = 2, KILN_TOPOLOGY_PAGED = 3 };

typedef int32_t kiln_mask;
enum { KILN_MASK_FULL = 1, KILN_MASK_CAUSAL = 2, KILN_MASK_WINDOW = 3 };

typedef int32_t kiln_rope;
enum { KILN_ROPE_NONE = 1, KILN_ROPE_NEOX = 2, KILN_ROPE_INTERLEAVED = 3 };
typedef struct kiln_shape {
  size_t struct_size;
  int64_t q_heads;
  int64_t kv_heads;
  int64_t head_dim;
  int64_t v_head_dim;
  int64_t page_size;
  kiln_topology topology;
  kiln_dtype dtype;
  kiln_dtype kv_dtype;
  kiln_mask mask;
  kiln_rope rope;
  kiln_switch softcap;
  kiln_switch alibi;
  kiln_switch sinks;
  const kiln_variant* variant;
} kiln_shape;

typedef struct kiln_kernel_options {
  size_t struct_size;
  const char* target;
  kiln_device device;
  const char* prefill;
  const char* decode;
} kiln_kernel_options;

typedef struct kiln_kernel_info {
  size_t struct_size;
  const char* target;
  kiln_device device;
  int32_t binaries;
  int32_t compiled;
} kiln_kernel_info;
KILN_API kiln_status kiln_get_kernel(kiln_runtime* runtime, const kiln_shape* shape,
                                     const kiln_kernel_options* options, kiln_kernel** kernel);
KILN_API kiln_status kiln_kernel_get_info(const kiln_kernel* kernel, kiln_kernel_info* info);
KILN_API void kiln_kernel_destroy(kiln_kernel* kernel);
KILN_API kiln_status kiln_get_kernel_async(kiln_runtime* runtime, const kiln_shape* shape,
                                           const kiln_kernel_options* options,
                                           kiln_future** future);
KILN_API kiln_status kiln_future_wait(const kiln_future* future, int64_t timeout_ms,
                                      kiln_kernel** kernel);
KILN_API void kiln_future_destroy(kiln_future* future);
typedef struct kiln_arguments {
  size_t struct_size;
  kiln_tensor q, k, v, out;
  kiln_tensor lse;

  kiln_tensor cu_seqlens_q, cu_seqlens_k;
  kiln_tensor block_table, cache_lens;
  kiln_tensor k_new, v_new;
  kiln_switch has_scale;
  float scale;
  float softcap;
  kiln_switch has_window;
  int64_t window_left, window_right;
  kiln_tensor alibi_slopes, sinks;
  kiln_tensor rope_cos, rope_sin;
  kiln_tensor q_scale_tensor, k_scale_tensor, v_scale_tensor;
  float q_scale, k_scale, v_scale;

  int32_t num_splits;
  kiln_switch batch_invariant;
  int32_t reserved;
  void* workspace;
  size_t workspace_size;

  const kiln_variant_values* variant_values;
} kiln_arguments;
typedef struct kiln_launch_bounds {
  size_t struct_size;
  int64_t batch;
  int64_t q_tokens;
  int64_t kv_tokens;
  int32_t num_splits;
  kiln_switch batch_invariant;
} kiln_launch_bounds;
KILN_API kiln_status kiln_kernel_launch(const kiln_kernel* kernel, const kiln_arguments* arguments,
                                        kiln_stream stream);
KILN_API kiln_status kiln_kernel_workspace_size(const kiln_kernel* kernel,
                                                const kiln_launch_bounds* bounds, size_t* bytes);
KILN_API kiln_status kiln_kernel_workspace_size_for(const kiln_kernel* kernel,
                                                    const kiln_arguments* arguments, size_t* bytes);
typedef struct kiln_merge_kernel kiln_merge_kernel;
typedef struct kiln_merge_arguments {
  size_t struct_size;
  kiln_tensor out_a, lse_a;
  kiln_tensor out_b, lse_b;
  kiln_tensor out;
  kiln_tensor lse;
} kiln_merge_arguments;
KILN_API kiln_status kiln_get_merge_kernel(kiln_runtime* runtime, kiln_dtype dtype,
                                           const kiln_kernel_options* options,
                                           kiln_merge_kernel** kernel);
KILN_API kiln_status kiln_merge_kernel_launch(const kiln_merge_kernel* kernel,
                                              const kiln_merge_arguments* arguments,
                                              kiln_stream stream);
KILN_API void kiln_merge_kernel_destroy(kiln_merge_kernel* kernel);

typedef struct kiln_prewarm_options {
  size_t struct_size;
  const char* const* files;
  size_t file_count;
  const kiln_shape* shape;
  const kiln_kernel_options* kernel_options;
  int64_t tp;
  kiln_switch merge;
  int32_t jobs;
  int32_t (*progress)(void* user, size_t done, size_t total);
  void* progress_user;
} kiln_prewarm_options;

typedef struct kiln_prewarm_report {
  size_t struct_size;
  size_t kernels;
  size_t failed;
  size_t compiled, cached;
} kiln_prewarm_report;
KILN_API kiln_status kiln_prewarm(kiln_runtime* runtime, const kiln_prewarm_options* options,
                                  kiln_prewarm_report* report);

typedef struct kiln_buffer kiln_buffer;
KILN_API kiln_status kiln_buffer_create(const kiln_kernel* kernel, size_t bytes,
                                        kiln_buffer** buffer);
KILN_API kiln_status kiln_buffer_data(const kiln_buffer* buffer, void** data);
KILN_API kiln_status kiln_buffer_upload(const kiln_buffer* buffer, const void* from, size_t bytes,
                                        kiln_stream stream);
KILN_API kiln_status kiln_buffer_download(const kiln_buffer* buffer, void* to, size_t bytes,
                                          kiln_stream stream);
KILN_API void kiln_buffer_destroy(kiln_buffer* buffer);
#ifdef __cplusplus
}
#endif
