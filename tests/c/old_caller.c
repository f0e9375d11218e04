// A program built long ago. It includes no header of Kiln's: these are its own declarations, and
// its structs stop short of today's. Never bring them up to date.
#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum { FP32 = 1, CPU = 1, CAUSAL = 2, HEADS = 8, DIM = 64 };

struct shape {
  size_t struct_size;
  int64_t q_heads, kv_heads, head_dim, v_head_dim, page_size;
  int32_t topology, dtype, kv_dtype, mask;
};

struct options {
  size_t struct_size;
  const char* target;
};

struct tensor {
  void* data;
  int32_t dtype, device_kind, device_index, rank;
  int64_t shape[4], strides[4];
};

struct arguments {
  size_t struct_size;
  struct tensor q, k, v, out;
};

int32_t kiln_default_runtime(void** runtime);
int32_t kiln_get_kernel(void* runtime, const struct shape*, const struct options*, void** kernel);
int32_t kiln_kernel_launch(const void* kernel, const struct arguments*, void* stream);
void kiln_kernel_destroy(void* kernel);

static struct tensor view(float* data, int64_t tokens) {
  return (struct tensor){data, FP32, CPU, 0, 4, {1, tokens, HEADS, DIM}, {0, HEADS * DIM, DIM, 1}};
}

// Causal self-attention of `x`, which is [tokens, 8, 64]. Returns the first status that is not 0.
int32_t old_caller(float* x, float* out, int64_t tokens) {
  // Where today's fields would lie, each struct is followed by bytes that are valid for none.
  struct {
    struct shape shape;
    char after_shape[64];
    struct options options;
    char after_options[64];
    struct arguments arguments;
    char after_arguments[2048];
  } all;
  memset(&all, 0x55, sizeof(all));
  all.shape = (struct shape){sizeof(struct shape), HEADS, 0, DIM, 0, 0, 0, FP32, 0, CAUSAL};
  all.options = (struct options){sizeof(struct options), "cpu"};
  const struct tensor in = view(x, tokens);
  all.arguments = (struct arguments){sizeof(struct arguments), in, in, in, view(out, tokens)};

  void *runtime = NULL, *kernel = NULL;
  int32_t status = kiln_default_runtime(&runtime);
  if (status == 0) status = kiln_get_kernel(runtime, &all.shape, &all.options, &kernel);
  if (status == 0) status = kiln_kernel_launch(kernel, &all.arguments, NULL);
  kiln_kernel_destroy(kernel);
  return status;
}
