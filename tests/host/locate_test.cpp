// How the compilers are found.
#include "lib/compile/locate.h"

#include "lib/compile/locate_nvrtc.h"
#include "tests/host/mock/nvrtc_files.h"
#include "tests/host/support.h"

namespace kiln::test {
namespace {

class Locate : public HostTest {
 protected:
  Locate() {
    for (const char* variable : {"KILN_NVRTC", "ROCM_PATH", "HIP_PATH", "CUDA_HOME", "CUDA_PATH",
                                 "VIRTUAL_ENV", "CONDA_PREFIX", "LD_LIBRARY_PATH", "HOME"}) {
      set_variable(variable, "");
    }
  }

  static std::shared_ptr<Target> hopper() { return Runtime().target({"sm_90"}); }

  const fs::path installed = hopper()->compiler().location();
};

TEST_F(Locate, NvrtcIsFoundInEachLayout) {
  const fs::path prefix = root / "with [odd] {a,b} name*";
  for (const auto& [variable, file] :
       {std::pair{"CUDA_HOME", "lib64/libnvrtc.so.12"},
        {"CUDA_PATH", "lib64/libnvrtc.so.13"},
        {"VIRTUAL_ENV", "lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.12"},
        {"VIRTUAL_ENV", "lib/python3.13/site-packages/nvidia/cu13/lib/libnvrtc.so.13"},
        {"CONDA_PREFIX", "lib/libnvrtc.so.12"},
        {"CONDA_PREFIX", "lib/python3.12/site-packages/nvidia/cu13/lib/libnvrtc.so.13"},
        {"LD_LIBRARY_PATH", "libnvrtc.so.13"}}) {
    write_file(prefix / file, "");
    set_variable(variable, prefix);
    EXPECT_EQ(hopper()->compiler().location(), prefix / file) << variable;
    set_variable(variable, "");
    fs::remove_all(prefix);
  }
}

TEST_F(Locate, OfAToolkitsTargetsOnlyTheHostsIsTaken) {
  const auto file = [&](const char* target) {
    return root / "usr/local/cuda-13.0/targets" / target / "lib/libnvrtc.so.13";
  };
  for (const char* target : {"sbsa-linux", "x86_64-linux"}) write_file(file(target), "");
#if defined(__aarch64__)
  EXPECT_EQ(locate_nvrtc({}, {"sm_90"}, root).library, file("sbsa-linux"));
#else
  EXPECT_EQ(locate_nvrtc({}, {"sm_90"}, root).library, file("x86_64-linux"));
#endif
}

TEST_F(Locate, HiprtcIsFoundInEachLayout) {
  const fs::path prefix = root / "prefix";
  for (const auto& [variable, file] :
       {std::pair{"ROCM_PATH", "lib/libhiprtc.so.6"},
        {"CONDA_PREFIX", "lib/libhiprtc.so.7"},
        {"VIRTUAL_ENV", "lib/python3.12/site-packages/torch/lib/libhiprtc.so"}}) {
    write_file(prefix / file, "");
    set_variable(variable, prefix);
    EXPECT_EQ(locate_hiprtc({}, root).library, prefix / file) << variable;
    set_variable(variable, "");
    fs::remove_all(prefix);
  }
  write_file(root / "opt/rocm-6.3.0/lib/libhiprtc.so.6", "");
  EXPECT_EQ(locate_hiprtc({}, root).library, root / "opt/rocm-6.3.0/lib/libhiprtc.so.6");
  for (const char* file : {"core-7.14/lib/libhiprtc.so.7", "core-10.0/lib/libhiprtc.so.10"}) {
    write_file(root / "opt/rocm" / file, "");
    EXPECT_EQ(locate_hiprtc({}, root).library, root / "opt/rocm" / file);
  }
}

TEST_F(Locate, IluvatarsCompilerIsNotTakenForNvidias) {
  for (const char* file : {"libnvrtc.so.12", "libixthunk.so"})
    write_file(root / "lib64" / file, "");
  set_variable("CUDA_HOME", root);
  EXPECT_EQ(locate_nvrtc({}, {"sm_90"}, root).library, "");
  EXPECT_EQ(locate_corex_compiler(root).library, root / "lib64/libnvrtc.so.12");
}

TEST_F(Locate, AUsersOwnWheelIsFound) {
  const fs::path file = root / ".local/lib/python3.12/site-packages/nvidia/cu13/lib/libnvrtc.so.13";
  write_file(file, "");
  set_variable("HOME", root);
  EXPECT_EQ(locate_nvrtc({}, {"sm_90"}, root).library, file);
}

TEST_F(Locate, TheNewestToolkitThatIsWholeWins) {
  const auto library = [&](const std::string& version) {
    return root / ("usr/local/cuda-" + version) / ("lib64/libnvrtc.so." + version.substr(0, 2));
  };
  for (const char* version : {"11.8", "12.9", "12.10", "13.0"}) write_file(library(version), "");
  fs::remove(library("13.0"));
  fs::create_symlink("uninstalled", library("13.0"));
  EXPECT_EQ(locate_nvrtc({}, {"sm_90"}, root).library, library("12.10"));
}

TEST_F(Locate, TheFirstNvrtcThatSuitsTheDriverAndTheChipIsChosen) {
  const fs::path v12_6 = root / "usr/local/cuda/lib64/libnvrtc.so.12";
  write_file(v12_6.string() + ".6.85", "");
  fs::create_symlink("libnvrtc.so.12.6.85", v12_6);
  const fs::path v13_0 = write_nvrtc(root / "usr/local/cuda-13.0/lib64", 13, 0);
  const fs::path v12_9 = write_nvrtc(root / "usr/local/cuda-12.9/lib64", 12, 9);
  const fs::path v13_4 = write_nvrtc(root / "opt/cuda/lib64", 13, 4);
  const auto choice = [&](NvrtcRange range, std::optional<CudaRelease> driver = {}) {
    return locate_nvrtc({}, {"sm_x", range, driver}, root);
  };
  EXPECT_EQ(choice({}).library, v12_6);
  EXPECT_EQ(choice({{12, 8}}).library, v13_0);
  EXPECT_EQ(choice({{12, 8}}, {{12, 8}}).library, v12_9);
  EXPECT_EQ(choice({{12, 8}, 12}).library, v12_9);
  EXPECT_EQ(choice({{13, 4}}, {{13, 0}}).library, v13_4);
  EXPECT_EQ(choice({.first = {13, 0}, .certain = false}).library, v13_4);

  fs::remove(v12_9);
  EXPECT_TRUE(mentions(choice({{12, 8}}, {{12, 8}}).why_not,
                       {"NVRTC 12.6 (" + v12_6.string() + ") cannot compile for sm_x",
                        "NVRTC 13.0 (" + v13_0.string() + ") needs a driver for CUDA 13",
                        "is for CUDA 12.8", "pip install 'nvidia-cuda-nvrtc-cu12>=12.8,<13'"}));
  EXPECT_TRUE(mentions(choice({{13, 5}}).why_not, {"pip install 'nvidia-cuda-nvrtc>=13.5'"}));
  EXPECT_TRUE(mentions(choice({{13, 0}}, {{12, 8}}).why_not, {"Update the driver", "CUDA 13.0"}));
}

TEST_F(Locate, AChosenNvrtcThatCannotServeIsRefused) {
  const fs::path chosen = write_nvrtc(root, 12, 6);
  set_variable("KILN_NVRTC", chosen);
  EXPECT_EQ(hopper()->compiler().location(), chosen);
  EXPECT_TRUE(fails(ErrorCode::unavailable, {"NVRTC 12.6", "sm_120", "KILN_NVRTC", ">=12.8"},
                    [] { Runtime().get_merge_kernel(DType::fp16, {"sm_120"}); }));
}

TEST_F(Locate, AMissingCompilerSaysWhereItWasSoughtAndHowToGetIt) {
  set_variable("CONDA_PREFIX", root / "conda");
  write_file(root / "conda/lib/libnvrtc.so.11", "");
  EXPECT_TRUE(mentions(locate_nvrtc({}, {"sm_90"}, root).why_not,
                       {root / "conda/lib", root / "usr/local/cuda/lib64", "pip install",
                        "conda install", "KILN_NVRTC"}));
  EXPECT_TRUE(mentions(locate_hiprtc({}, root).why_not,
                       {"libhiprtc.so.6", root / "opt/rocm/lib", "conda install", "KILN_HIPRTC"}));
  EXPECT_TRUE(mentions(locate_corex_compiler(root).why_not,
                       {"libnvrtc.so", root / "lib64", "CoreX SDK", "KILN_COREX"}));
  EXPECT_TRUE(mentions(locate_clang({}).why_not,
                       {"/absent/libclang-cpp.so.99", "apt install libclang-cpp99", "KILN_CLANG"}));
}

TEST_F(Locate, AChosenLibraryIsTheOnlyOneTried) {
  write_file(root / "lib64/libnvrtc.so.13", "");
  set_variable("CUDA_HOME", root);
  const fs::path chosen = root / "chosen.so";
  set_variable("KILN_NVRTC", chosen);
  const auto ask = [] { hopper()->compiler().version(); };
  EXPECT_TRUE(fails(ErrorCode::unavailable, {"KILN_NVRTC", chosen, "not a file"}, ask));
  write_file(chosen, "not a library");
  EXPECT_TRUE(fails(ErrorCode::unavailable, {"cannot load", chosen}, ask));
}

TEST_F(Locate, AChosenLibraryMayBeALinkOfAnyName) {
  ASSERT_FALSE(installed.empty()) << "NVRTC is not installed";
  fs::create_symlink(installed, root / "chosen.so");
  set_variable("KILN_NVRTC", root / "chosen.so");
  EXPECT_TRUE(hopper()->compiler().version().starts_with("nvrtc 1"));
}

TEST_F(Locate, TheFingerprintTellsAReplacedLibraryOfTheSameSizeAndAge) {
  const fs::path chosen = root / "chosen.so", replacement = root / "new.so";
  set_variable("KILN_NVRTC", chosen);
  write_file(chosen, "old");
  const std::string before = hopper()->compiler().fingerprint();
  EXPECT_EQ(hopper()->compiler().fingerprint(), before);
  write_file(replacement, "new");
  fs::last_write_time(replacement, fs::last_write_time(chosen));
  fs::rename(replacement, chosen);
  EXPECT_NE(hopper()->compiler().fingerprint(), before);
}

}  // namespace
}  // namespace kiln::test
