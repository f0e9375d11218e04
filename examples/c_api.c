// Causal attention from C, on the current GPU, or on the CPU where there is none.
//
//   cc c_api.c $(pkg-config --cflags --libs kiln)
#include <kiln/c_api.h>
#include <stdio.h>
#include <stdlib.h>

enum { TOKENS = 512, HEADS = 8, DIM = 64, COUNT = TOKENS * HEADS * DIM };

static float values[COUNT];

static void check(kiln_status status) {
  if (status == KILN_OK) return;
  fprintf(stderr, "%s: %s\n", kiln_status_name(status), kiln_last_error());
  exit(EXIT_FAILURE);
}

// An engine has device memory already, and describes it in the same way.
static kiln_tensor view(const kiln_buffer* buffer, kiln_device device) {
  kiln_tensor tensor = {
      .dtype = KILN_DTYPE_FP32, .device = device, .rank = 4, .shape = {1, TOKENS, HEADS, DIM}};
  check(kiln_buffer_data(buffer, &tensor.data));
  check(kiln_tensor_fill_strides(&tensor));
  return tensor;
}

int main(void) {
  kiln_runtime* runtime;
  check(kiln_default_runtime(&runtime));

  // Compiles on the first run, and comes from the cache on every later one.
  const kiln_shape shape = {.struct_size = sizeof(shape),
                            .q_heads = HEADS,
                            .head_dim = DIM,
                            .dtype = KILN_DTYPE_FP32,
                            .mask = KILN_MASK_CAUSAL};
  kiln_kernel* kernel;
  check(kiln_get_kernel(runtime, &shape, NULL, &kernel));
  kiln_kernel_info info = {.struct_size = sizeof(info)};
  check(kiln_kernel_get_info(kernel, &info));

  kiln_buffer *qk, *v, *out;
  check(kiln_buffer_create(kernel, sizeof(values), &qk));
  check(kiln_buffer_create(kernel, sizeof(values), &v));
  check(kiln_buffer_create(kernel, sizeof(values), &out));

  // With all scores equal and V[j] = j, row i is the mean of 0 to i.
  check(kiln_buffer_upload(qk, values, sizeof(values), NULL));
  for (int i = 0; i < COUNT; ++i) {
    const int token = i / (HEADS * DIM);
    values[i] = (float)token;
  }
  check(kiln_buffer_upload(v, values, sizeof(values), NULL));

  const kiln_arguments arguments = {.struct_size = sizeof(arguments),
                                    .q = view(qk, info.device),
                                    .k = view(qk, info.device),
                                    .v = view(v, info.device),
                                    .out = view(out, info.device)};
  check(kiln_kernel_launch(kernel, &arguments, NULL));

  check(kiln_buffer_download(out, values, sizeof(values), NULL));
  const double last = values[COUNT - 1], expected = (TOKENS - 1) / 2.0;
  printf("%s: the last row is %g, and should be %g\n", info.target, last, expected);

  kiln_buffer_destroy(out);
  kiln_buffer_destroy(v);
  kiln_buffer_destroy(qk);
  kiln_kernel_destroy(kernel);
  return last > expected - 1e-2 && last < expected + 1e-2 ? EXIT_SUCCESS : EXIT_FAILURE;
}
