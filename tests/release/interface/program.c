// Written for release 0.1.0. Never bring it up to date.
#include <kiln/c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition)                                      \
  if (!(condition)) {                                           \
    fprintf(stderr, "%s: %s\n", #condition, kiln_last_error()); \
    exit(1);                                                    \
  }
#define CALL(call) REQUIRE((call) == KILN_OK)

enum { TOKENS = 4, DIM = 8 };

static float zeros[TOKENS][DIM], v[TOKENS][DIM], out[TOKENS][DIM];

static kiln_tensor rows(float (*data)[DIM]) {
  kiln_tensor tensor = {data, KILN_DTYPE_FP32, {KILN_DEVICE_CPU, 0}, 4, {1, TOKENS, 1, DIM}};
  CALL(kiln_tensor_fill_strides(&tensor));
  return tensor;
}

static void count_note(void* notes, kiln_log_level level, const char* text) {
  if (level == KILN_LOG_INFO && text[0] != '\0') ++*(int*)notes;
}

// What follows each struct is valid for no field that a later release may add.
#define FENCED(type, name, ...)      \
  struct {                           \
    type it;                         \
    char fence[256];                 \
  } name;                            \
  memset(&name, 0x55, sizeof(name)); \
  name.it = (type) { sizeof(type), __VA_ARGS__ }

int main(void) {
  int notes = 0;
  kiln_runtime* runtime;
  FENCED(kiln_runtime_options, options, .cache_size = -1, .cpu_isa = "generic", .check = KILN_ON,
         .log = count_note, .log_user = &notes);
  CALL(kiln_runtime_create(&options.it, &runtime));

  const kiln_variant_parameter prefix = {"prefix", NULL, KILN_DTYPE_INT32};
  kiln_variant* variant;
  FENCED(kiln_variant_source, source, .last_key = "max(q_pos, prefix - 1)", .parameters = &prefix,
         .parameter_count = 1);
  CALL(kiln_variant_create(&source.it, &variant));
  FENCED(kiln_shape, shape, .q_heads = 1, .head_dim = DIM, .dtype = KILN_DTYPE_FP32,
         .variant = variant);
  FENCED(kiln_kernel_options, on_cpu, .target = "cpu");

  FENCED(kiln_prewarm_options, prewarm, .shape = &shape.it, .kernel_options = &on_cpu.it);
  FENCED(kiln_prewarm_report, report, 0);
  CALL(kiln_prewarm(runtime, &prewarm.it, &report.it));
  REQUIRE(report.it.kernels == 1 && report.it.failed == 0 && report.fence[0] == 0x55);

  kiln_future* future;
  kiln_kernel* kernel;
  CALL(kiln_get_kernel_async(runtime, &shape.it, &on_cpu.it, &future));
  CALL(kiln_future_wait(future, -1, &kernel));
  FENCED(kiln_kernel_info, info, 0);
  CALL(kiln_kernel_get_info(kernel, &info.it));
  REQUIRE(strcmp(info.it.target, "cpu") == 0 && info.it.compiled == 0 && info.fence[0] == 0x55);

  // All scores are equal, so each row is the mean of the values that it sees.
  for (int token = 0; token < TOKENS; ++token) v[token][0] = (float)token;
  kiln_variant_values* values;
  CALL(kiln_variant_values_create(&values));
  CALL(kiln_variant_values_set_int(values, "prefix", 2));
  FENCED(kiln_arguments, arguments, .q = rows(zeros), .k = rows(zeros), .v = rows(v),
         .out = rows(out), .variant_values = values);
  CALL(kiln_kernel_launch(kernel, &arguments.it, NULL));
  REQUIRE(out[0][0] == 0.5F && out[1][0] == 0.5F && out[3][0] == 1.5F);

  arguments.it.k.dtype = KILN_DTYPE_FP16;
  REQUIRE(kiln_kernel_launch(kernel, &arguments.it, NULL) == KILN_ERROR_INVALID_ARGUMENT);
  REQUIRE(strcmp(kiln_last_error_argument(), "k") == 0);

  FENCED(kiln_stats, stats, 0);
  CALL(kiln_runtime_stats(runtime, &stats.it));
  REQUIRE(stats.it.compiles == report.it.compiled && stats.fence[0] == 0x55 && notes > 0);
  puts(stats.it.compiles != 0 ? "compiled" : "cached");

  kiln_variant_values_destroy(values);
  kiln_kernel_destroy(kernel);
  kiln_future_destroy(future);
  kiln_variant_destroy(variant);
  kiln_runtime_destroy(runtime);
  return 0;
}
