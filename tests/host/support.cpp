#include "tests/host/support.h"

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <fstream>
#include <iostream>
#include <sstream>

#include "base/environment.h"

namespace {

thread_local int allocations = 0;

}  // namespace

// These replace the standard library's for the whole process, libkiln included.
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  return std::malloc(bytes == 0 ? 1 : bytes);
}
void* operator new(std::size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

namespace kiln::test {

testing::AssertionResult mentions(std::string_view text, const Words& words) {
  for (const std::string& word : words) {
    if (text.find(word) == std::string_view::npos) {
      return testing::AssertionFailure() << "'" << word << "' is not in: " << text;
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult fails(ErrorCode code, const Words& words,
                               const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    if (error.code() == code) return mentions(error.what(), words);
    return testing::AssertionFailure() << "the code is " << name(error.code()) << ", not "
                                       << name(code) << ": " << error.what();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

int allocations_in(const std::function<void()>& action) {
  const int before = allocations;
  action();
  return allocations - before;
}

std::vector<int> in_processes(int count, const std::function<int()>& body) {
  constexpr int threw = 255;
  std::array<int, 2> gate{};
  EXPECT_EQ(pipe(gate.data()), 0);
  std::vector<pid_t> children(count);
  for (pid_t& child : children) {
    if ((child = fork()) != 0) continue;
    close(gate[1]);
    try {
      // The read returns when the parent closes its end.
      if (char byte = 0; read(gate[0], &byte, 1) == 0) _exit(body());
    } catch (const std::exception& error) {
      std::cerr << error.what() << '\n';
    }
    _exit(threw);
  }
  for (const int end : gate) close(end);
  std::vector<int> results;
  for (const pid_t child : children) {
    int status = 0;
    const bool exited = waitpid(child, &status, 0) == child && WIFEXITED(status);
    results.push_back(exited && WEXITSTATUS(status) != threw ? WEXITSTATUS(status) : -1);
  }
  return results;
}

std::string read_file(const fs::path& file) {
  std::ostringstream content;
  content << std::ifstream(file).rdbuf();
  return content.str();
}

void write_file(const fs::path& file, std::string_view content) {
  fs::create_directories(file.parent_path());
  std::ofstream(file) << content;
}

namespace {

void assign(const std::string& variable, const std::string& value) {
  value.empty() ? unsetenv(variable.c_str()) : setenv(variable.c_str(), value.c_str(), 1);
}

}  // namespace

HostTest::HostTest() {
  std::string pattern = fs::temp_directory_path() / "kiln-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot create " + pattern);
  root = pattern;
  cache_dir = root / "cache";
  set_variable("KILN_CACHE_DIR", cache_dir);
  for (const char* variable :
       {"KILN_CHECK", "KILN_NO_COMPILE", "KILN_CACHE_SIZE", "KILN_CACHE_SHARED", "KILN_BUNDLES",
        "KILN_REMOTE", "KILN_REMOTE_CA", "KILN_REMOTE_SECRET", "KILN_REMOTE_TIMEOUT"}) {
    set_variable(variable, "");
  }
}

HostTest::~HostTest() {
  for (; !former_values_.empty(); former_values_.pop_back()) {
    std::apply(assign, former_values_.back());
  }
  fs::remove_all(root);
}

void HostTest::set_variable(const std::string& variable, const std::string& value) {
  former_values_.emplace_back(variable, environment(variable.c_str()));
  assign(variable, value);
}

Tensor unread_tensor(DType dtype, std::initializer_list<std::int64_t> shape) {
  static std::atomic<std::uint16_t> made = 0;
  const auto address = (std::uintptr_t{made++} + 1) << 47;
  return Tensor::contiguous(std::bit_cast<void*>(address), dtype, {DeviceKind::cuda, 0}, shape);
}

Arguments dense_arguments() {
  const Tensor q = unread_tensor(DType::fp16, {2, 5, 4, 64});
  const Tensor k = unread_tensor(DType::fp16, {2, 7, 2, 64});
  return {.q = q, .k = k, .v = k, .out = q};
}

Rig::Rig(const fs::path& cache_dir, RuntimeOptions options, const std::string& target_name)
    : on_fake{.target = target_name}, runtime(logging(std::move(options), cache_dir)) {
  target->facts.name = target_name;
  runtime.add_target(target);
}

RuntimeOptions Rig::logging(RuntimeOptions options, const fs::path& cache_dir) {
  options.cache_dir = cache_dir;
  options.log = [this](LogLevel level, std::string_view text) {
    const std::lock_guard lock(mutex);
    log.append(text).append("\n");
    if (level == LogLevel::warning) warnings.emplace_back(text);
  };
  return options;
}

std::string Rig::launched_code() {
  const Kernel kernel = get();
  kernel.launch(dense_arguments());
  return *device.last_launched;
}

}  // namespace kiln::test
