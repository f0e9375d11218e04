// A CUDA driver with one small sm_90 GPU, whose binaries are those of the emulator. It refuses what
// the driver API's reference forbids, and `cuGetErrorString` then names the rule. Work runs as it
// is queued, on the caller's thread, one block after another.
#include "tests/emulator/hopper/driver.h"

#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tests/emulator/device/calls.h"
#include "tests/emulator/hopper/tensor_map.h"

namespace kiln::emulator::cuda {

struct Function {
  void (*entry)(const void* arguments, unsigned x, unsigned y, unsigned z, void* shared);
  KernelAttributes attributes;
  unsigned shared_limit = 48 << 10;
  unsigned cluster_limit = 8;
};

struct Library {
  int file;  ///< Stays open, so that no other library has its path.
  void* handle;
  std::map<std::string, Function> functions{};
};

struct Graph {
  std::vector<std::function<Status()>> nodes;
};

struct Queue {
  unsigned long long id;
  std::unique_ptr<Graph> capture{};
};

namespace {

constexpr unsigned most_shared_bytes = 227 << 10;

int primary_context;
thread_local std::vector<void*> context_stack;
thread_local const char* last_refusal = "no error";

struct Rule {
  bool holds;
  const char* text;
  Status status = invalid_value;
};

Status check(std::initializer_list<Rule> rules) {
  for (const Rule& rule : rules) {
    if (rule.holds) continue;
    last_refusal = rule.text;
    return rule.status;
  }
  return success;
}

Rule in_context() { return {!context_stack.empty(), "no context is current", invalid_context}; }

bool aligned(const void* address, unsigned bytes) { return std::uintptr_t(address) % bytes == 0; }

std::shared_ptr<void> allocate(std::size_t bytes, std::size_t alignment) {
  return {std::aligned_alloc(alignment, (bytes / alignment + 1) * alignment), std::free};
}

Status enqueue(Queue* stream, std::function<Status()> work) {
  if (const Status status = check({in_context()})) return status;
  if (stream == nullptr || !stream->capture) return work();
  stream->capture->nodes.push_back(std::move(work));
  return success;
}

Status run_grid(const Function& function, const LaunchConfig& config, const void* arguments) {
  constexpr char untouched = 0x5a;
  const auto memory = allocate(most_shared_bytes + 1024, 1024);
  char* const shared = static_cast<char*>(memory.get());
  const std::string guard(most_shared_bytes + 1024 - config.shared_bytes, untouched);
  guard.copy(shared + config.shared_bytes, guard.size());
  for (unsigned z = 0; z < config.grid[2]; ++z) {
    for (unsigned y = 0; y < config.grid[1]; ++y) {
      for (unsigned x = 0; x < config.grid[0]; ++x) function.entry(arguments, x, y, z, shared);
    }
  }
  return check({{std::string_view(shared + config.shared_bytes, guard.size()) == guard,
                 "the kernel wrote past the launch's shared memory", illegal_address}});
}

Status check_attribute(const LaunchAttribute& attribute, const Function& function,
                       const std::array<unsigned, 3>& grid) {
  if (attribute.id == LaunchAttribute::programmatic_stream_serialization) return success;
  if (attribute.id != LaunchAttribute::cluster_dimension) {
    return check({{false, "this launch attribute is not emulated", not_supported}});
  }
  const auto divides = [&](int axis) {
    return attribute.value[axis] != 0 && grid[axis] % attribute.value[axis] == 0;
  };
  const double blocks = 1.0 * attribute.value[0] * attribute.value[1] * attribute.value[2];
  return check({{divides(0) && divides(1) && divides(2),
                 "a cluster's dimensions must divide the grid's", invalid_cluster_size},
                {blocks <= function.cluster_limit,
                 "a cluster has up to 8 blocks, or 16 if the function allows a non-portable size",
                 invalid_cluster_size}});
}

}  // namespace

extern "C" {

// ---- The device and its context

Status cuInit(unsigned flags) { return check({{flags == 0, "the flags must be 0"}}); }

Status cuDriverGetVersion(int* version) {
  *version = 13000;
  return success;
}

Status cuGetErrorString(int /*status*/, const char** text) {
  *text = last_refusal;
  return success;
}

Status cuDeviceGetCount(int* count) {
  *count = 1;
  return success;
}

Status cuDeviceGetName(char* name, int size, int /*device*/) {
  std::strncpy(name, "Emulated H100", size);
  return success;
}

/// So few multiprocessors that a small problem gives each block several tiles.
Status cuDeviceGetAttribute(int* value, int attribute, int /*device*/) {
  constexpr int multiprocessors = 16, major = 75, minor = 76, shared_per_block_optin = 97;
  static const std::map<int, int> known{
      {multiprocessors, 4}, {major, 9}, {minor, 0}, {shared_per_block_optin, most_shared_bytes}};
  if (known.contains(attribute)) *value = known.at(attribute);
  return check({{known.contains(attribute), "this attribute is not emulated", not_supported}});
}

Status cuDevicePrimaryCtxRetain(void** context, int /*device*/) {
  *context = &primary_context;
  return success;
}

Status cuCtxGetId(void* context, unsigned long long* id) {
  *id = 1;
  return check({{context == &primary_context, "there is no such context", invalid_context}});
}

Status cuCtxGetCurrent(void** context) {
  *context = context_stack.empty() ? nullptr : context_stack.back();
  return success;
}

Status cuCtxGetDevice(int* device) {
  *device = 0;
  return check({in_context()});
}

Status cuCtxPushCurrent_v2(void* context) {
  context_stack.push_back(context);
  return success;
}

Status cuCtxPopCurrent_v2(void** context) {
  if (const Status status = check({in_context()})) return status;
  if (context != nullptr) *context = context_stack.back();
  context_stack.pop_back();
  return success;
}

Status cuCtxSetCurrent(void* context) {
  if (!context_stack.empty()) context_stack.pop_back();
  return context == nullptr ? success : cuCtxPushCurrent_v2(context);
}

// ---- Memory

Status cuMemAlloc_v2(void** memory, std::size_t bytes) {
  if (const Status status = check({in_context(), {bytes != 0, "the size is 0"}})) return status;
  return check({{posix_memalign(memory, 256, bytes) == 0, "out of memory", out_of_memory}});
}

Status cuMemFree_v2(void* memory) {
  std::free(memory);
  return success;
}

Status cuMemcpyAsync(void* to, const void* from, std::size_t bytes, Queue* stream) {
  return enqueue(stream, [=] {
    std::memcpy(to, from, bytes);
    return success;
  });
}

Status cuMemsetD8Async(void* to, unsigned char value, std::size_t bytes, Queue* stream) {
  return enqueue(stream, [=] {
    std::memset(to, value, bytes);
    return success;
  });
}

/// The reference also shows each stride as spanning the axis before it. Real drivers do not ask for
/// that, and Kiln's maps have strides in any order, and of 0.
Status cuTensorMapEncodeTiled(void* map, int type, unsigned rank, const void* data,
                              const std::uint64_t* extents, const std::uint64_t* strides,
                              const std::uint32_t* box, const std::uint32_t* element_strides,
                              int interleave, int swizzle, int l2_promotion, int oob_fill) {
  // The packed types that follow these are Blackwell's.
  static constexpr auto sizes = std::to_array({1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4});
  constexpr int first_float = 6, swizzle_128 = 3;
  const auto below = [](int value, std::size_t count) { return std::size_t(value) < count; };
  if (const Status status = check({
          in_context(),
          {aligned(map, 64), "tensorMap must be aligned to 64 bytes"},
          {below(type, sizes.size()), "there is no such tensorDataType"},
          {rank >= 1 && rank <= 5, "tensorRank must be from 1 to 5"},
          {below(interleave, 3), "there is no such interleave"},
          {below(swizzle, 4), "there is no such swizzle"},
          {below(l2_promotion, 4), "there is no such l2Promotion"},
          {below(oob_fill, 2), "there is no such oobFill"},
          {oob_fill == 0 || type >= first_float, "oobFill can be NaN only for floating point"},
          {interleave == 0, "interleaved layouts are not emulated", not_supported},
          {aligned(data, 16), "globalAddress must be aligned to 16 bytes"},
      })) {
    return status;
  }

  TiledMap tiled{.rank = std::uint8_t(rank),
                 .element_bytes = std::uint8_t(sizes[type]),
                 .swizzled = swizzle != 0,
                 .data = static_cast<const std::uint8_t*>(data)};
  for (unsigned axis = 0; axis < rank; ++axis) {
    const std::uint64_t extent = tiled.extents[axis] = extents[axis];
    const std::uint64_t stride = tiled.strides[axis] = axis == 0 ? 0 : strides[axis - 1];
    const std::uint32_t step = element_strides[axis];
    tiled.box[axis] = box[axis];
    if (const Status status = check({
            {extent >= 1 && extent <= 1ULL << 32, "globalDim must be from 1 to 2^32"},
            {stride % 16 == 0, "globalStrides must be multiples of 16"},
            {stride < 1ULL << 40, "globalStrides must be under 2^40"},
            {box[axis] >= 1 && box[axis] <= 256, "boxDim must be from 1 to 256"},
            {step >= 1 && step <= 8, "elementStrides must be from 1 to 8"},
            {step == 1 || axis == 0, "elementStrides over 1 are not emulated", not_supported},
        })) {
      return status;
    }
  }
  const unsigned row_bytes = box[0] * tiled.element_bytes;
  const Status status = check({
      {row_bytes % 16 == 0, "boxDim[0] must make a multiple of 16 bytes"},
      {swizzle == 0 || row_bytes <= 16U << swizzle, "boxDim[0] must fit the swizzle's span"},
      {swizzle == 0 || (swizzle == swizzle_128 && row_bytes == 128),
       "swizzles other than of whole 128-byte rows are not emulated", not_supported},
      {oob_fill == 0, "a fill of NaN is not emulated", not_supported},
  });
  if (status == success) std::memcpy(map, &tiled, sizeof(tiled));
  return status;
}

// ---- Kernels

Status cuModuleLoadData(Library** module, const void* image) {
  const auto* header = static_cast<const Elf64_Ehdr*>(image);
  const bool elf = std::strncmp(static_cast<const char*>(image), ELFMAG, SELFMAG) == 0;
  if (const Status status = check({in_context(),
                                   {elf && header->e_machine != EM_CUDA,
                                    "the emulator did not compile this", invalid_image}})) {
    return status;
  }
  // The linker puts the section headers last.
  const auto bytes = ssize_t(header->e_shoff + header->e_shnum * sizeof(Elf64_Shdr));
  const int file = memfd_create("kernel", MFD_CLOEXEC);
  const std::string path = "/proc/self/fd/" + std::to_string(file);
  void* handle = write(file, image, bytes) == bytes ? dlopen(path.c_str(), RTLD_NOW) : nullptr;
  if (handle == nullptr) {
    close(file);
    return check({{false, "the host cannot load the binary", invalid_image}});
  }
  *module = new Library{file, handle};
  return success;
}

Status cuModuleUnload(Library* module) {
  dlclose(module->handle);
  close(module->file);
  delete module;
  return success;
}

Status cuModuleGetFunction(Function** function, Library* module, const char* name) {
  void* entry = dlsym(module->handle, name);
  void* attributes = dlsym(module->handle, (name + std::string("_attributes")).c_str());
  if (const Status status = check({{entry && attributes, "there is no such entry", not_found}})) {
    return status;
  }
  const Function found{reinterpret_cast<decltype(Function::entry)>(entry),
                       *static_cast<const KernelAttributes*>(attributes)};
  *function = &module->functions.try_emplace(name, found).first->second;
  return success;
}

Status cuFuncSetAttribute(Function* function, int attribute, int value) {
  const Status status = check({
      {attribute == max_dynamic_shared_size_bytes || attribute == non_portable_cluster_size_allowed,
       "this attribute is not emulated", not_supported},
      {attribute != max_dynamic_shared_size_bytes || unsigned(value) <= most_shared_bytes,
       "a block has up to 227 KiB of shared memory"},
  });
  if (status != success) return status;
  if (attribute == max_dynamic_shared_size_bytes) {
    function->shared_limit = value;
  } else {
    function->cluster_limit = value != 0 ? 16 : 8;
  }
  return success;
}

Status cuLaunchKernelEx(const LaunchConfig* config, Function* function, void** parameters,
                        void** extra) {
  const auto [x, y, z] = config->grid;
  const unsigned threads = function->attributes.threads;
  if (const Status status = check({
          {parameters != nullptr && extra == nullptr, "the arguments must be in kernelParams"},
          {x != 0 && y != 0 && z != 0, "the grid is empty"},
          {x <= INT32_MAX && y <= 65535 && z <= 65535, "a grid is up to 2^31 - 1 x 65535 x 65535"},
          {threads <= 1024 && config->block == std::array{threads, 1U, 1U},
           "the block must be that of the kernel's launch bounds, and up to 1024 threads"},
          {config->shared_bytes <= function->shared_limit,
           "shared memory past 48 KiB must be allowed with cuFuncSetAttribute"},
      })) {
    return status;
  }
  for (unsigned i = 0; i < config->attribute_count; ++i) {
    if (const Status status = check_attribute(config->attributes[i], *function, config->grid)) {
      return status;
    }
  }
  const auto arguments = allocate(function->attributes.argument_bytes, 64);
  std::memcpy(arguments.get(), parameters[0], function->attributes.argument_bytes);
  return enqueue(config->stream, [function, config = *config, arguments] {
    return run_grid(*function, config, arguments.get());
  });
}

Status cuLaunchKernel(Function* function, unsigned x, unsigned y, unsigned z, unsigned block_x,
                      unsigned block_y, unsigned block_z, unsigned shared_bytes, Queue* stream,
                      void** parameters, void** extra) {
  const LaunchConfig config{{x, y, z}, {block_x, block_y, block_z}, shared_bytes, stream};
  return cuLaunchKernelEx(&config, function, parameters, extra);
}

// ---- Streams and graphs

Status cuStreamCreate(Queue** stream, unsigned /*flags*/) {
  static std::atomic<unsigned long long> streams = 0;
  if (const Status status = check({in_context()})) return status;
  *stream = new Queue{++streams};
  return success;
}

Status cuStreamDestroy_v2(Queue* stream) {
  delete stream;
  return success;
}

Status cuStreamGetId(Queue* stream, unsigned long long* id) {
  *id = stream != nullptr ? stream->id : 0;
  return success;
}

Status cuStreamIsCapturing(Queue* stream, int* capturing) {
  *capturing = int(stream != nullptr && stream->capture);
  return success;
}

Status cuStreamSynchronize(Queue* stream) {
  return check({{stream == nullptr || !stream->capture, "the stream is being captured",
                 stream_capture_unsupported}});
}

Status cuThreadExchangeStreamCaptureMode(int* mode) {
  thread_local int own = 0;
  std::swap(*mode, own);
  return success;
}

Status cuStreamBeginCapture_v2(Queue* stream, int /*mode*/) {
  stream->capture = std::make_unique<Graph>();
  return success;
}

Status cuStreamEndCapture(Queue* stream, Graph** graph) {
  *graph = stream->capture.release();
  return success;
}

Status cuGraphInstantiateWithFlags(Graph** executable, Graph* graph, unsigned long long /*flags*/) {
  *executable = new Graph(*graph);
  return success;
}

Status cuGraphLaunch(Graph* executable, Queue* stream) {
  for (const auto& node : executable->nodes) {
    if (const Status status = enqueue(stream, node)) return status;
  }
  return success;
}

Status cuGraphDestroy(Graph* graph) {
  delete graph;
  return success;
}

Status cuGraphExecDestroy(Graph* executable) { return cuGraphDestroy(executable); }

}  // extern "C"

}  // namespace kiln::emulator::cuda
