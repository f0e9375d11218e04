// A program's own kernels.
#include <cmath>

#include "tests/host/support.h"

namespace kiln::test {
namespace {

struct VisitArguments {
  float* out = nullptr;
  GridMap grid{};
};

/// Adds `step` to the element of its block, so an index that runs twice or never shows.
KernelTemplate visit_template() {
  return {.name = "Visit",
          .source = R"(#include "visit/arguments.h"
            template <class Config>
            struct Visit {
              using Arguments = VisitArguments;
              static_assert(sizeof(typename Config::Half) == 2 && Config::on);
              static_assert(sizeof(typename Config::Index) == 8 && Config::least < 0);
              KILN_FN static void run(const Arguments& a, kiln::GridIndex block, void*) {
                if (kiln::device::thread_index() == 0) a.out[block.y] += Config::step;
              }
            };)",
          .headers = {{"visit/arguments.h", R"(#include "common/math.h"
            struct VisitArguments { float* out; kiln::GridMap grid; };)"}},
          .argument_bytes = sizeof(VisitArguments),
          .types = {{"Half", DType::bf16}, {"Index", DType::int64}},
          .constants = {{"step", 1.0F / 3}, {"on", true}, {"least", INT64_MIN}},
          .warps = 2};
}

class Custom : public HostTest {
 protected:
  CustomKernel get(const KernelTemplate& kernel = visit_template()) {
    return rig.runtime.get_custom_kernel(kernel, rig.on_fake);
  }

  Rig rig{cache_dir};
};

TEST_F(Custom, RunsEachIndexOnceWhetherFoldedOrTiled) {
  const CustomKernel kernel = rig.runtime.get_custom_kernel(visit_template(), {.target = "cpu"});
  constexpr std::int64_t rows = 65537;
  for (const bool fold : {true, false}) {
    std::vector<float> out(rows + 1);
    EXPECT_EQ(kernel.launch(VisitArguments{out.data()}, {.extent = {1, rows, 1}, .fold = fold}),
              fold ? 1 : 2);
    EXPECT_EQ(std::ranges::count(out, 1.0F / 3), rows);
    EXPECT_EQ(out.back(), 0);
  }
}

TEST_F(Custom, ACompilersWarningIsPassedOn) {
  KernelTemplate kernel = visit_template();
  // The target's prelude must draw none, even with no other header.
  kernel.headers[0].text = "struct VisitArguments { float* out; kiln::GridMap grid; };";
  rig.runtime.get_custom_kernel(kernel, {.target = "cpu"});
  EXPECT_EQ(rig.warnings, Words{});
  kernel.source += "\nconstexpr int half = 0.5;";
  rig.runtime.get_custom_kernel(kernel, {.target = "cpu"});
  ASSERT_EQ(rig.warnings.size(), 1);
  EXPECT_TRUE(mentions(rig.warnings[0], {"custom/source.h:11", "warning", "0.5"}));
}

TEST_F(Custom, TheSameSourceCompilesForAGpu) {
  const CustomKernel kernel = rig.runtime.get_custom_kernel(visit_template(), {.target = "sm_90"});
  EXPECT_GT(kernel.binary().resources.registers, 0);
}

TEST_F(Custom, AClusterMustSuitTheTargetAndTheGrid) {
  KernelTemplate kernel = visit_template();
  kernel.cluster = 2;
  EXPECT_TRUE(rejects({"cluster is 2", "from 1 to 1"}, [&] { get(kernel); }));
  rig.target->facts.max_cluster = 8;
  get(kernel).launch(VisitArguments{}, {.extent = {6, 70000, 1}});
  EXPECT_EQ(rig.device.cluster, 2);
  EXPECT_TRUE(rejects({"7 blocks on x", "clusters of 2"},
                      [&] { get(kernel).launch(VisitArguments{}, {.extent = {7, 1, 1}}); }));
}

TEST_F(Custom, ACompileErrorHoldsTheLog) {
  KernelTemplate kernel = visit_template();
  kernel.source += "\nint broken = undeclared_name;";
  kernel.argument_bytes += 8;
  EXPECT_TRUE(fails(ErrorCode::compile, {"source.h:11", "undeclared_name", "argument_bytes is not"},
                    [&] { rig.runtime.get_custom_kernel(kernel, {.target = "cpu"}); }));
}

TEST_F(Custom, ComesFromTheMemoThenTheCache) {
  EXPECT_TRUE(get().binary().compiled);
  get();
  EXPECT_EQ(rig.runtime.stats().memory_hits, 1);
  rig.on_fake.device = {DeviceKind::cuda, 1};
  EXPECT_EQ(get().context(), rig.target->devices[1]);
  EXPECT_EQ(rig.runtime.stats().disk_hits, 1);
  EXPECT_EQ(Cache(cache_dir).find(get().binary().key).kernel, "Visit");
}

using TemplateEdit = void (*)(KernelTemplate&);

KernelTemplate edited(TemplateEdit edit) {
  KernelTemplate kernel = visit_template();
  edit(kernel);
  return kernel;
}

TEST_F(Custom, EachPartOfATemplateIsInTheKey) {
  const auto edits = std::to_array<TemplateEdit>({
      [](auto&) {},
      [](auto& k) { k.name = "Other"; },
      [](auto& k) { k.source += " "; },
      [](auto& k) { k.headers[0].text += " "; },
      [](auto& k) { k.argument_bytes += 8; },
      [](auto& k) { k.types["Half"] = DType::fp16; },
      [](auto& k) { k.constants["step"] = std::nextafter(1.0F / 3, 1.0F); },
      [](auto& k) { k.warps = 1; },
      [](auto& k) { k.shared_bytes = 16; },
  });
  for (const TemplateEdit edit : edits) get(edited(edit));
  EXPECT_EQ(rig.compiler.compiles, edits.size());
}

TEST_F(Custom, NamesWhatIsWrongWithATemplate) {
  const auto faults = std::to_array<std::pair<const char*, TemplateEdit>>({
      {"template name ''", [](auto& k) { k.name = ""; }},
      {"has no source", [](auto& k) { k.source = ""; }},
      {"type name '2d'", [](auto& k) { k.types["2d"] = DType::fp32; }},
      {"constant name 'a b'", [](auto& k) { k.constants["a b"] = 1; }},
      {"'threads' is one that Kiln defines", [](auto& k) { k.constants["threads"] = 1; }},
      {"'Half' is both", [](auto& k) { k.constants["Half"] = 1; }},
      {"step is inf", [](auto& k) { k.constants["step"] = INFINITY; }},
      {"header 'common/types.h'", [](auto& k) { k.headers[0].path = "common/types.h"; }},
      {"header 'visit/arguments.h'", [](auto& k) { k.headers.push_back(k.headers[0]); }},
      {"argument_bytes is 0", [](auto& k) { k.argument_bytes = 0; }},
      {"warps is 33", [](auto& k) { k.warps = 33; }},
      {"shared_bytes is 1048576", [](auto& k) { k.shared_bytes = 1 << 20; }},
  });
  for (const auto& fault : faults) {
    EXPECT_TRUE(rejects({fault.first}, [&] { get(edited(fault.second)); }));
  }
  EXPECT_EQ(rig.compiler.compiles, 0);
}

TEST_F(Custom, ALaunchThatCannotRunQueuesNothing) {
  const CustomKernel kernel = get();
  EXPECT_TRUE(rejects({"65536 blocks on y"}, [&] {
    kernel.launch(VisitArguments{}, {.extent = {1, 65536, 1}, .fold = false, .tile = false});
  }));
  struct Shorter {
    GridMap grid;
  };
  EXPECT_TRUE(rejects({"64 bytes", "Visit takes 72"}, [&] { kernel.launch(Shorter{}, {}); }));
  EXPECT_EQ(kernel.launch(VisitArguments{}, {.extent = {1, 0, 1}}), 0);
  EXPECT_EQ(rig.device.launches, 0);

  rig.on_fake.device = {DeviceKind::cuda, 7};
  EXPECT_TRUE(fails(ErrorCode::unavailable, {"two fake devices"},
                    [&] { get().launch(VisitArguments{}, {}); }));
}

}  // namespace
}  // namespace kiln::test
