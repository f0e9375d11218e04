#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <functional>
#include <mutex>

#include "tests/host/fake_target.h"

namespace kiln::test {

namespace fs = std::filesystem;

using Words = std::vector<std::string>;

testing::AssertionResult mentions(std::string_view text, const Words& words);

/// `action` throws an `Error` with this code, whose message has each of the words.
testing::AssertionResult fails(ErrorCode code, const Words& words,
                               const std::function<void()>& action);

inline testing::AssertionResult rejects(const Words& words, const std::function<void()>& action) {
  return fails(ErrorCode::invalid_argument, words, action);
}

/// The calls of `operator new` that `action` makes on this thread.
int allocations_in(const std::function<void()>& action);

/// Runs `body` in processes that start together. Returns what each returned, or -1 if it threw.
std::vector<int> in_processes(int count, const std::function<int()>& body);

std::string read_file(const fs::path& file);
/// Creates the directories too.
void write_file(const fs::path& file, std::string_view content);

/// Gives a test a directory of its own, and undoes its changes to the environment.
class HostTest : public testing::Test {
 protected:
  HostTest();
  ~HostTest() override;

  /// An empty value unsets the variable.
  void set_variable(const std::string& variable, const std::string& value);

  fs::path root;
  fs::path cache_dir;

 private:
  std::vector<std::pair<std::string, std::string>> former_values_;
};

/// Three binaries on the fake target: prefill, decode and merge.
inline constexpr Shape dense{.q_heads = 4, .kv_heads = 2, .head_dim = 64};
/// Those, append and schedule.
inline constexpr Shape paged{
    .topology = Topology::paged, .q_heads = 4, .kv_heads = 2, .head_dim = 64, .page_size = 16};

/// At an aligned address of its own, which nothing may read.
Tensor unread_tensor(DType dtype, std::initializer_list<std::int64_t> shape);

/// For an fp16 kernel of `dense`.
Arguments dense_arguments();

/// A runtime with the fake target, which keeps its notes.
class Rig {
 public:
  explicit Rig(const fs::path& cache_dir, RuntimeOptions options = {},
               const std::string& target_name = "fake");

  /// A dense shape gets no decode, so that it is one binary.
  KernelOptions options_for(const Shape& shape) const {
    KernelOptions options = on_fake;
    if (shape.topology == Topology::dense && options.decode.empty()) options.decode = no_decode;
    return options;
  }

  Kernel get(const Shape& shape = dense, DType dtype = DType::fp16) {
    return runtime.get_kernel(shape, dtype, options_for(shape));
  }

  /// The binary that a launch of `dense` runs.
  std::string launched_code();

  Words warnings;
  std::string log;  ///< Every note, a line each.
  std::shared_ptr<FakeTarget> target = std::make_shared<FakeTarget>();
  FakeCompiler& compiler = target->tool;
  FakeContext& device = *target->devices[0];
  KernelOptions on_fake;
  std::mutex mutex;  ///< Over the notes.
  Runtime runtime;

 private:
  RuntimeOptions logging(RuntimeOptions options, const fs::path& cache_dir);
};

}  // namespace kiln::test
