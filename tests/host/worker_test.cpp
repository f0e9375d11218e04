// The real compilers in the real worker, and scripts that stand in for a worker gone wrong.
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "base/poll.h"
#include "tests/host/support.h"

namespace kiln::test {
namespace {

using namespace std::chrono_literals;

const std::string elf_magic = "\177ELF";

/// Takes its `value` from a nested header.
Source tiny_source(const std::string& target, const std::string& value = "42") {
  const std::string qualifier = target == "cpu" ? "" : "__attribute__((global)) ";
  return {"tiny",
          "#include \"a/outer.h\"\nextern \"C\" " + qualifier +
              "void tiny(int* const* out) { **out = value; }\n",
          {{"a/outer.h", "#include \"b/inner.h\"\n"},
           {"b/inner.h", "constexpr int value = " + value + ";\n"}}};
}

Binary compile(const std::string& target, const Source& source, RuntimeOptions options = {}) {
  return Runtime(std::move(options)).target({target})->compiler().compile(source);
}

class RealCompiler : public HostTest, public testing::WithParamInterface<std::string> {
 protected:
  int compiles_tiny(RuntimeOptions options = {}) const {
    return compile(target, tiny_source(target), std::move(options)).code.starts_with(elf_magic);
  }

  const std::string target = GetParam();
};

INSTANTIATE_TEST_SUITE_P(, RealCompiler, testing::Values("cpu", "sm_90", "gfx942"),
                         [](const auto& test) { return test.param; });

TEST_P(RealCompiler, AnErrorBringsTheLog) {
  EXPECT_TRUE(fails(ErrorCode::compile, {"tiny", "b/inner.h", "no_such_name"},
                    [&] { compile(target, tiny_source(target, "no_such_name")); }));
}

TEST_P(RealCompiler, TheVersionHasThePatchRelease) {
  const std::string version = Runtime().target({target})->compiler().version();
  EXPECT_GE(std::ranges::count(version, '.'), 2) << version;
  EXPECT_FALSE(version.starts_with("nvrtc") && version.ends_with(".0")) << version;
}

TEST_P(RealCompiler, NoHeaderComesFromTheDisk) {
  write_file(root / "a/outer.h", "constexpr int value = 1;\n");
  Source source = tiny_source(target);
  source.headers.clear();
  const auto refused = [&] {
    fs::current_path(root);
    return bool(fails(ErrorCode::compile, {"a/outer.h"}, [&] { compile(target, source); }));
  };
  EXPECT_EQ(in_processes(1, refused), std::vector{1});
}

TEST_P(RealCompiler, WorksWithNoTimeLimit) {
  EXPECT_TRUE(compiles_tiny({.compile_timeout = std::chrono::milliseconds::max()}));
}

TEST_P(RealCompiler, WorksWhenTheProgramIgnoresItsChildren) {
  const auto body = [&] {
    std::signal(SIGCHLD, SIG_IGN);
    return compiles_tiny();
  };
  EXPECT_EQ(in_processes(1, body), std::vector{1});
}

TEST_P(RealCompiler, WorksWhenTheProgramHasClosedItsStandardStreams) {
  const auto body = [&] {
    for (const int descriptor : {0, 1, 2, 3}) close(descriptor);
    return compiles_tiny();
  };
  EXPECT_EQ(in_processes(1, body), std::vector{1});
}

TEST_P(RealCompiler, AKernelIsCompiledOnceAndThenNeedsNoCompiler) {
  const auto compiles = [&](RuntimeOptions options) {
    Runtime runtime(std::move(options));
    runtime.get_merge_kernel(DType::fp16, {target});
    return int(runtime.stats().compiles);
  };
  const RuntimeOptions no_compiler{
      .nvrtc = root / "absent", .hiprtc = root / "absent", .clang = root / "absent"};
  EXPECT_TRUE(fails(ErrorCode::unavailable, {root / "absent"}, [&] { compiles(no_compiler); }));
  EXPECT_EQ(in_processes(1, [&] { return compiles({}); }), std::vector{1});
  EXPECT_EQ(compiles({.worker = root / "absent"}), 0);
  EXPECT_EQ(compiles(no_compiler), 0);
}

TEST_P(RealCompiler, AVariantsWarningIsGivenOnce) {
  Rig rig(cache_dir);
  Shape shape = dense;
  shape.variant = Variant::from_json(R"({"score": "score == 1; return score;"})");
  rig.runtime.prewarm(shape, DType::fp16, {target});
  ASSERT_EQ(rig.warnings.size(), 1);
  EXPECT_TRUE(mentions(rig.warnings[0], {"warning", "score == 1"}));
  EXPECT_FALSE(mentions(rig.warnings[0], {"ptxas"}));
}

using Worker = HostTest;

TEST_F(Worker, AVariantThatClangCannotVectoriseDrawsNoWarning) {
  Rig rig(cache_dir);
  Shape shape = dense;
  shape.variant = Variant::from_json(R"json({"score": "score + exp(bias[h][kv_idx - q_pos])",
      "mask": "q_pos / 4 == kv_idx / 4 || kv_idx < 9",
      "parameters": [{"name": "bias", "dtype": "bf16", "axes": "h*"}]})json");
  rig.runtime.prewarm(shape, DType::bf16, {.target = "cpu", .decode = "none"});
  EXPECT_EQ(rig.warnings, Words{});
}

TEST_F(Worker, AChipThatTheCompilerDoesNotKnowIsNamed) {
  for (const char* target : {"sm_199", "gfx199f"}) {
    EXPECT_TRUE(fails(ErrorCode::unavailable, {std::string("knows no ") + target, "install"},
                      [&] { Runtime().get_merge_kernel(DType::fp16, {target}); }));
  }
}

TEST_F(Worker, ClangsBinariesLoadAndRunOneAfterAnother) {
  const auto context = Runtime().target({"cpu"})->context(std::nullopt);
  for (const int expected : {1, 2}) {
    const Binary binary = compile("cpu", tiny_source("cpu", std::to_string(expected)));
    int value = 0;
    const int* out = &value;
    context->load("tiny", binary)->launch({{1, 1, 1}, 1, 0}, &out, nullptr);
    EXPECT_EQ(value, expected);
  }
  EXPECT_TRUE(fails(ErrorCode::driver, {}, [&] { context->load("tiny", {"not a library"}); }));
}

TEST_F(Worker, NvrtcReportsRegistersAndSpills) {
  const Resources tiny = compile("sm_90", tiny_source("sm_90")).resources;
  EXPECT_GT(tiny.registers, 0);
  EXPECT_EQ(tiny.spill_bytes, 0);

  const char* crowded = R"(
    extern "C" __global__ __launch_bounds__(1024, 2) void crowded(volatile int* data) {
      int held[64];
      _Pragma("unroll") for (int i = 0; i < 64; ++i) held[i] = data[i];
      _Pragma("unroll") for (int i = 0; i < 64; ++i) data[i] = held[63 - i];
    })";
  const Resources resources = compile("sm_90", {"crowded", crowded, {}}).resources;
  EXPECT_EQ(resources.registers, 32);
  EXPECT_GT(resources.spill_bytes, 0);
}

class BadWorker : public HostTest {
 protected:
  /// Each process of the script holds a FIFO open, which shows when the last has gone.
  void expect_failure(const std::string& script, const Words& words,
                      std::chrono::milliseconds timeout = 60s) {
    const fs::path worker = root / "worker", fifo = root / "alive";
    mkfifo(fifo.c_str(), 0600);
    const int alive = open(fifo.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    write_file(worker, "#!/bin/sh\nexec 9>'" + fifo.string() + "'\n" + script + "\n");
    fs::permissions(worker, fs::perms::owner_all);

    const std::int64_t entries = Cache(cache_dir).stats().entries;
    Runtime runtime({.worker = worker, .compile_timeout = timeout});
    EXPECT_TRUE(fails(ErrorCode::worker, words, [&] { runtime.prewarm(dense, DType::fp16, cpu); }));
    EXPECT_EQ(Cache(cache_dir).stats().entries, entries);
    EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1);
    char byte = 0;
    EXPECT_TRUE(poll_until([&] { return read(alive, &byte, 1) == 0; }, 10s));
    close(alive);
  }

  const KernelOptions cpu{"cpu"};
};

TEST_F(BadWorker, Crashes) {
  expect_failure("sleep 30 & echo last words >&2; kill -KILL $$", {"signal 9", "last words"});
}

TEST_F(BadWorker, CrashesInTheCompileItself) {
  // This leaves the compiler's version in the cache, so the script is not asked for it.
  Runtime().get_merge_kernel(DType::fp32, cpu);
  expect_failure("kill -KILL $$", {"crashed"});
}

TEST_F(BadWorker, CrashesWhileTheProgramIgnoresItsChildren) {
  const auto former = std::signal(SIGCHLD, SIG_IGN);
  expect_failure("kill -KILL $$", {"ended with no reply"});
  std::signal(SIGCHLD, former);
}

TEST_F(BadWorker, Hangs) { expect_failure("sleep 30 & sleep 30", {"timed out", "100 ms"}, 100ms); }

TEST_F(BadWorker, Exits) {
  expect_failure("echo no luck; exit 3", {"status 3", "no luck"});
  expect_failure("exit 0", {"no reply"});
}

TEST_F(BadWorker, RepliesWithGarbage) {
  expect_failure("echo garbage >&3", {"malformed"});
  expect_failure("cat >&3", {"malformed"});
  // In MessagePack: a million lists, one inside the other; then {"protocol": 99}.
  expect_failure(R"(head -c 1000000 /dev/zero | tr '\0' '\221' >&3)", {"malformed"});
  expect_failure(R"(printf '\201\250protocol\143' >&3)", {"different releases"});
}

TEST_F(BadWorker, RepliesWithNothingInGoodForm) {
  expect_failure(R"(printf '\204\250protocol\1\247message\240\247version\240\246binary' >&3
                    printf '\203\244code\240\243log\240\251resources' >&3
                    printf '\203\251registers\0\253spill_bytes\0\254shared_bytes\0' >&3)",
                 {"neither a result nor an error"});
}

TEST_F(BadWorker, CannotPrintTheRemoteTiersSecrets) {
  set_variable("KILN_REMOTE_SECRET", "hunter2");
  expect_failure("echo \"[$KILN_REMOTE_SECRET]\"; exit 3", {"[]"});
}

TEST_F(BadWorker, IsMissing) {
  set_variable("KILN_WORKER", root / "absent");
  EXPECT_TRUE(fails(ErrorCode::worker, {root / "absent", "KILN_WORKER"},
                    [&] { Runtime().prewarm(dense, DType::fp16, cpu); }));
}

}  // namespace
}  // namespace kiln::test
