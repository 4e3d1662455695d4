// The order in which libraries are looked for, with tests/cuda/mocks/library.cpp as each of them.
#include "cuda/mock_machine.h"
#include "support/shared_library.h"
#include "tooling/tooling.h"

namespace fusewright {
namespace {

using testing::AllOf;
using testing::EndsWith;
using testing::HasSubstr;

class MockLibraries : public MockMachine {
 protected:
  MockLibraries() {
    environment["FUSEWRIGHT_NVRTC"] = "";
    environment["FUSEWRIGHT_NVIDIA_WHEELS"] = folder / "user/nvidia:" + folder / "system/nvidia";
    environment["CUDA_HOME"] = folder / "toolkit";
  }

  /// Copies a file into the scratch folder, and returns its path there.
  std::string install(const std::string& original, const std::string& file) const {
    const std::filesystem::path path = folder / file;
    std::filesystem::create_directories(path.parent_path());
    std::filesystem::copy_file(original, path);
    return std::filesystem::canonical(path);
  }

  std::string installMock(int cuda_major, const std::string& file) const {
    return install(built(fmt::format("lib/libmock_cuda{}.so", cuda_major)), file);
  }

  /// Lays out the program and its libraries as the wheel does, in site/fusewright.
  void installAsWheel() {
    program = install(program, "site/fusewright/bin/fusewright");
    for (const auto& entry : std::filesystem::directory_iterator(built("lib"))) {
      const std::string name = entry.path().filename();
      if (name.starts_with("libfusewright") && name.ends_with(".so.0"))
        install(entry.path(), "site/fusewright/lib/" + name);
    }
  }
};

TEST_F(MockLibraries, EachPlaceIsPreferredToThoseAfterIt) {
  installAsWheel();
  // Each step adds a place that is better than all before it.
  environment["LD_LIBRARY_PATH"] = folder / "loader";
  for (const auto& [major, file] : {std::pair(13, "loader/libnvrtc.so.13"),
                                    {13, "conda/lib/libnvrtc.so.13"},
                                    {12, "toolkit/lib64/libnvrtc.so.12"},
                                    {12, "site/nvidia/cuda_nvrtc/lib/libnvrtc.so.12"},
                                    {13, "site/nvidia/cu13/lib/libnvrtc.so.13"},
                                    {13, "system/nvidia/cu13/lib/libnvrtc.so.13"},
                                    {12, "user/nvidia/cuda_nvrtc/lib/libnvrtc.so.12"}}) {
    const std::string path = installMock(major, file);
    EXPECT_EQ(lineAbout("NVRTC"), fmt::format("{}.4, {}", major, path));
  }
  const std::string loaded = environment["LD_PRELOAD"] = installMock(12, "torch/libnvrtc.so.12");
  EXPECT_EQ(lineAbout("NVRTC"), "12.4, " + loaded);
  const std::string named = environment["FUSEWRIGHT_NVRTC"] = installMock(13, "mine.so");
  EXPECT_EQ(lineAbout("NVRTC"), "13.4, " + named);
}

TEST_F(MockLibraries, NoneIsTooNewForTheDriver) {
  environment["FUSEWRIGHT_CUBLASLT"] = environment["FUSEWRIGHT_CUDNN"] = "";
  for (const char* file : {"cu13/lib/libnvrtc.so.13", "cu13/lib/libcublasLt.so.13",
                           "cudnn/lib/libcudnn.so.9", "cudnn/lib/libcudnn_cnn.so.9"})
    installMock(13, std::string("user/nvidia/") + file);
  const std::string nvrtc = installMock(12, "system/nvidia/cuda_nvrtc/lib/libnvrtc.so.12");
  const std::string cublas = installMock(12, "system/nvidia/cublas/lib/libcublasLt.so.12");
  const std::string cudnn = installMock(12, "system/nvidia/cudnn/lib/libcudnn.so.9");
  EXPECT_THAT(fusewright({"devices"}).output,
              AllOf(HasSubstr("13.4, "), HasSubstr("13.4.5, "), HasSubstr("9.10.2 for CUDA 13, ")));

  environment["MOCK_VERSION"] = "12080";
  EXPECT_THAT(fusewright({"devices"}).output,
              AllOf(HasSubstr("12.4, " + nvrtc), HasSubstr("12.4.5, " + cublas),
                    HasSubstr("9.10.2 for CUDA 12, " + cudnn)));

  environment["FUSEWRIGHT_CUDNN"] = folder / "user/nvidia/cudnn/lib/libcudnn.so.9";
  environment["FUSEWRIGHT_CUBLASLT"] = folder / "user/nvidia/cu13/lib/libcublasLt.so.13";
  for (const char* name : {"cuDNN", "cuBLASLt"})
    EXPECT_THAT(lineAbout(name), EndsWith("is for CUDA 13, but the driver is for CUDA 12.8"));
}

TEST_F(MockLibraries, AnOldNvrtcNamesTheVersionThatAChipNeeds) {
  environment["FUSEWRIGHT_NVRTC"] = installMock(12, "libnvrtc.so.12");
  const auto error_for = [&](const char* arch) {
    return fusewright(
               {"compile", FUSEWRIGHT_SOURCE_DIR "/examples/swiglu.fuse", "--emit=ptx", arch})
        .errors;
  };
  EXPECT_THAT(error_for("--arch=sm_120"), HasSubstr("sm_120 needs NVRTC 12.8 or later"));
  EXPECT_THAT(error_for("--arch=sm_130"), HasSubstr("does not know sm_130, only sm_90"));
  EXPECT_THAT(error_for("--arch=sm_75"), HasSubstr("unknown architecture 'sm_75'"));
}

TEST_F(MockLibraries, OneBesideTheLibraryIsPreferredToTheSystems) {
  if (!hasCpuBackEnd()) GTEST_SKIP() << "only the CPU back end uses them";
  installAsWheel();
  environment["FUSEWRIGHT_SLEEF"] = environment["FUSEWRIGHT_ONEDNN"] = "";
  environment["LD_LIBRARY_PATH"] = folder / "loader";
  installMock(12, "loader/libsleef.so.3");
  const std::string sleef = installMock(12, "site/fusewright/lib/libsleef.so.3");
  EXPECT_EQ(lineAbout("SLEEF"), "3, " + sleef);
  const std::string onednn = installMock(12, "site/fusewright/lib/libdnnl.so.3");
  EXPECT_THAT(lineAbout("oneDNN"), HasSubstr(onednn + " lacks dnnl_version"));
}

TEST(LibrarySearch, SaysWhereItLooked) {
  const LibrarySearch search{.title = "Nothing",
                             .variable = "FUSEWRIGHT_NOTHING",
                             .names = {"libnothing.so.2", "libnothing.so.1"},
                             .places = {"/no/lib", LibrarySearch::on_loader_path},
                             .advice = "install it"};
  const auto says_where = throwsWith<DeviceError>(
      "cannot load Nothing; install it, or set FUSEWRIGHT_NOTHING to its path. Looked for "
      "libnothing.so.2 or libnothing.so.1 in: /no/lib, the loader's path");
  EXPECT_THAT([&] { search.locate(); }, says_where);
  EXPECT_THAT([&] { const SharedLibrary library(search); }, says_where);
}

}  // namespace
}  // namespace fusewright
