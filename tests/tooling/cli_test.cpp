#include <filesystem>

#include "fusewright/tensor_file.h"
#include "harness/fixtures.h"
#include "harness/process.h"
#include "harness/test_device.h"
#include "llvm/Support/JSON.h"
#include "support/files.h"
#include "tooling/tooling.h"

namespace fusewright {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

class Cli : public testing::Test {
 protected:
  ProcessResult fusewright(const std::vector<std::string>& words) const {
    std::vector<std::string> command{"/usr/bin/env"};
    llvm::append_range(command, environment);
    command.emplace_back(FUSEWRIGHT_CLI);
    llvm::append_range(command, words);
    return runProcess(command);
  }

  std::string fileWith(const std::string& text) const {
    writeFile(folder / "f.fuse", text);
    return folder / "f.fuse";
  }

  void expectError(const std::vector<std::string>& words, int status,
                   const std::string& part) const {
    const ProcessResult result = fusewright(words);
    EXPECT_EQ(result.status, status) << result.errors;
    EXPECT_THAT(result.errors, HasSubstr(part));
  }

  ScratchFolder folder;
  std::vector<std::string> environment;
  const std::string device = testsOnGpu() ? "--device=cuda" : "--device=cpu";
  const std::string norm = FUSEWRIGHT_SOURCE_DIR "/examples/add_rms_norm.fuse";
};

TEST_F(Cli, RunReadsAndWritesTensorFiles) {
  saveNpy(folder / "x.npy", tensorOf(DType::F32, {1, 2, 3}));
  saveSafetensors(folder / "w.safetensors", {{"other", noise(DType::F16, {2})},
                                             {"model.w:0", tensorOf(DType::BF16, {10, 20, 30})}});
  const std::vector<std::string> call{
      "run",
      fileWith("fusion f(x: f32[n], w: bf16[n], t: i32[n], s: f64 = 1) { y = x * s + w + t\n "
               "return y, total = sum(y) }"),
      device,
      "--input",
      "x=" + folder / "x.npy",
      "--input",
      "w=" + folder / "w.safetensors:model.w:0",
      "--input",
      "t=100",
      "--input",
      "s=0.5",
      "--check",
      "--output"};
  for (const char* output : {"out/deeper", "out.safetensors"}) {
    std::vector<std::string> words = call;
    words.push_back(folder / output);
    const ProcessResult result = fusewright(words);
    EXPECT_EQ(result.status, 0) << result.errors;
    EXPECT_THAT(result.output, StartsWith("y: f32[3] = [110.5, 121, 131.5]\n"));
  }
  EXPECT_THAT(elementsOf(loadNpy(folder / "out/deeper/y.npy")), ElementsAre(110.5, 121, 131.5));
  EXPECT_THAT(elementsOf(loadSafetensor(folder / "out.safetensors", "total")), ElementsAre(363));
}

TEST_F(Cli, AFailedWriteLeavesNoOutputAtAll) {
  const std::string file =
      fileWith("fusion f() { return small = arange(2), large = arange(100000) }");
  const ProcessResult result =
      runProcess({"/bin/sh", "-c", R"(ulimit -f 100; exec "$@")", "sh", FUSEWRIGHT_CLI, "run", file,
                  "--device=reference", "--output", folder / "out"});
  EXPECT_EQ(result.status, 1) << result.errors;
  EXPECT_FALSE(std::filesystem::exists(folder / "out"));
}

TEST_F(Cli, NoCommandWritesOverAFileThatItReads) {
  namespace fs = std::filesystem;
  const std::string file = fileWith("fusion f(w: f32[2]) { return y = w * 2 }");
  const Tensor w = tensorOf(DType::F32, {1, 2});
  const std::string checkpoint = folder / "m.safetensors";
  saveSafetensors(checkpoint, {{"w", w}, {"other", w}});
  saveNpy(folder / "y.npy", w);
  fs::create_symlink(checkpoint, folder / "soft.safetensors");
  fs::create_hard_link(checkpoint, folder / "hard.safetensors");
  fs::create_directory(folder / "linked");
  fs::create_symlink(file, folder / "linked/y.npy");
  const auto contents = [&] {
    return readFile(file) + readFile(checkpoint) + readFile(folder / "y.npy");
  };
  const std::string before = contents();

  const auto expect_refusal = [&](const std::vector<std::string>& words) {
    expectError(words, 2, "which this command reads");
    EXPECT_EQ(contents(), before) << words.back();
  };
  const std::string from_checkpoint = "--input=w=" + checkpoint + ":w";
  for (const char* name :
       {"m.safetensors", "soft.safetensors", "hard.safetensors", "linked/../m.safetensors"})
    expect_refusal({"run", file, from_checkpoint, "--output", folder / name});
  for (const char* name : {".", "missing/.."})
    expect_refusal({"run", file, "--input=w=" + folder / "y.npy", "--output", folder / name});
  expect_refusal({"run", file, "--output", folder / "linked"});
  expect_refusal({"compile", file, "--emit=cuda", "-o", file});
  expect_refusal({"compile", file, "--emit=bundle", "-o", file});
  expect_refusal({"compile", file, "--emit=cuda", from_checkpoint, "-o", checkpoint});
}

TEST_F(Cli, AnOutputFolderKeepsPermissionsAndLinks) {
  namespace fs = std::filesystem;
  const std::string file = fileWith("fusion f() { return a = arange(2), b = arange(3) }");
  const std::vector<std::string> words{"run", file, "--device=reference", "--output", folder / "."};
  const fs::perms own_only = fs::perms::owner_read | fs::perms::owner_write;
  writeFile(folder / "a.npy", "");
  fs::permissions(folder / "a.npy", own_only);
  fs::create_symlink("elsewhere", folder / "b.npy");
  EXPECT_EQ(fusewright(words).status, 0);
  EXPECT_EQ(fs::status(folder / "a.npy").permissions(), own_only);
  EXPECT_THAT(elementsOf(loadNpy(folder / "elsewhere")), ElementsAre(0, 1, 2));

  fs::remove(folder / "b.npy");
  fs::create_symlink("a.npy", folder / "b.npy");
  expectError(words, 2, "a link makes them one file");
  EXPECT_THAT(elementsOf(loadNpy(folder / "a.npy")), ElementsAre(0, 1));
}

TEST_F(Cli, RandomInputsFollowTheSeedAndIndexInRange) {
  const std::string file =
      fileWith("fusion f(t: f32[3, 2], i: i32[500]) { return sum(embedding(i, t)) }");
  const auto output = [&](const char* seed) {
    return fusewright({"run", file, device, "--seed", seed}).output;
  };
  EXPECT_THAT(output("1"),
              AllOf(StartsWith("out0: f32[] = ["), output("1"), testing::Ne(output("2"))));
}

TEST_F(Cli, WithoutADriverRunSaysSoAndUsesTheCpu) {
  environment = {"FUSEWRIGHT_CUDA_DRIVER=/no/libcuda.so"};
  expectError({"run", norm, "--size", "n=2"}, 0, "no GPU, so it runs on the CPU");
  expectError({"run", norm, "--size", "n=2", "--device", "cuda"}, 1,
              "cannot load the NVIDIA driver");
  EXPECT_THAT(fusewright({"devices"}).output,
              AllOf(HasSubstr("not available"), HasSubstr("reference")));
  EXPECT_THAT(fusewright({"explain", norm}).output,
              HasSubstr(hasCpuBackEnd() ? "(cpu)" : "(sm_90)"));
  EXPECT_THAT(fusewright({"explain", norm, "--device=cuda"}).output, HasSubstr("(sm_90)"));
}

TEST_F(Cli, CompileShowsEachStage) {
  const std::string file = fileWith(
      "fusion f[n = 8](x: f32[n, 64]) { y = x / sum(x, axes=[1], keepdim=true) + 0\n"
      "return y }");
  const auto stage = [&](const char* name) {
    return fusewright({"compile", file, "--arch=sm_90", "--emit", name}).output;
  };
  EXPECT_THAT(stage("passes"), AllOf(StartsWith("# as written\ngraph f\n"),
                                     HasSubstr("# after 'fuse statistics': no change")));
  EXPECT_THAT(stage("graph"), AllOf(HasSubstr("  %x = input : f32[n, 64]\n"),
                                    HasSubstr("= sum(%x, axes=[1]) : f32[n]\n")));
  EXPECT_THAT(stage("segments"), AllOf(StartsWith("segment 0\n"), HasSubstr("  store %y\n")));
  EXPECT_THAT(stage("space"), AllOf(StartsWith("# for n from 1 to 128, tuned for 128\n"),
                                    HasSubstr("= reduce sum(%0) along [")));
  EXPECT_THAT(stage("schedule"), HasSubstr("  scheduler: normalization\n  reduced [64]: vector"));
  EXPECT_THAT(stage("kernel"), AllOf(HasSubstr("= start sum : f32"), HasSubstr("store y[")));
}

TEST_F(Cli, CompileEmitsCodeForTheCpu) {
  if (!hasCpuBackEnd()) return expectError({"compile", norm, "--emit=llvm"}, 1, "no CPU back end");
  EXPECT_THAT(
      fusewright({"compile", norm, "--device=cpu", "--emit=llvm"}).output,
      AllOf(HasSubstr("define void @normalization_0_add_rms_norm("), HasSubstr(" x float>")));
  EXPECT_THAT(fusewright({"compile", norm, "--emit=asm"}).output,
              HasSubstr("normalization_0_add_rms_norm:"));
  expectError({"compile", norm, "--device=cpu", "--emit=ptx"}, 2, "use llvm or asm");
  expectError({"compile", norm, "--emit=asm", "--arch=sm_90"}, 2, "unknown CPU 'sm_90'");
}

TEST_F(Cli, CheckSeesTheInputsAsTheyWereBeforeAnInPlaceWrite) {
  const std::string file = fileWith("fusion f(x: f32[100]) { return x * 2 + 1 into x }");
  EXPECT_EQ(fusewright({"run", file, device, "--check"}).status, 0);
}

TEST_F(Cli, WithoutSleefOnlyItsFunctionsFail) {
  if (!hasCpuBackEnd()) GTEST_SKIP() << "only the CPU back end uses it";
  environment = {"FUSEWRIGHT_SLEEF=/no/libsleef.so"};
  EXPECT_EQ(fusewright({"run", norm, "--device=cpu", "--size=n=2"}).status, 0);
  expectError({"run", fileWith("fusion f(x: f32[9]) { return sin(x) }"), "--device=cpu"}, 1,
              "cannot load SLEEF");
}

TEST_F(Cli, CacheShowsAndClearsWhatRunsLeave) {
  EXPECT_THAT(fusewright({"cache"}).output, HasSubstr("is off"));
  const std::string cache = folder / "xdg/fusewright";
  environment = {
      "FUSEWRIGHT_CACHE_DIR=", "FUSEWRIGHT_CACHE_MB=", "XDG_CACHE_HOME=" + folder / "xdg"};
  EXPECT_EQ(fusewright({"cache"}).output,
            "folder   " + cache + "\nentries  0\nsize     0.00 of 512 MiB\n");
  if (!testsOnGpu() && !hasCpuBackEnd()) return;
  // The second run's kernel comes from the disk.
  for (int run = 0; run < 2; ++run) {
    EXPECT_EQ(fusewright({"run", norm, device, "--size=n=2", "--check"}).status, 0);
    EXPECT_THAT(fusewright({"cache"}).output, HasSubstr("entries  1\n"));
  }
  EXPECT_THAT(fusewright({"cache", "--clear"}).output, HasSubstr("entries  0\n"));

  std::filesystem::permissions(cache, std::filesystem::perms::all);
  expectError({"cache"}, 1, "other users can write to it");
  environment.emplace_back("FUSEWRIGHT_CACHE_MB=1G");
  expectError({"cache"}, 2, "FUSEWRIGHT_CACHE_MB is '1G'");
}

TEST_F(Cli, WithoutNvrtcOnlySourceCanBeEmitted) {
  environment = {"FUSEWRIGHT_NVRTC=/no/libnvrtc.so"};
  expectError({"compile", norm, "--emit", "cubin", "-o", folder / "k.cubin"}, 1,
              "cannot load NVRTC");
  EXPECT_FALSE(std::filesystem::exists(folder / "k.cubin"));
  EXPECT_THAT(fusewright({"compile", norm, "--emit", "cuda"}).output, HasSubstr("FW_KERNEL("));
}

TEST_F(Cli, CompileEmitsPtxAndCubins) {
  EXPECT_THAT(fusewright({"compile", norm, "--emit", "ptx", "--arch", "sm_80"}).output,
              HasSubstr(".target sm_80"));
  EXPECT_EQ(fusewright({"compile", norm, "--emit", "cubin", "-o", folder / "k.cubin"}).status, 0);
  EXPECT_THAT(readFile(folder / "k.cubin"), StartsWith("\177ELF"));
}

TEST_F(Cli, ExplainReportsKernelsAndCuts) {
  const std::string file = fileWith(
      "fusion f(x: f32[64, 512]) { p = softmax(x, axis=1)\n return sum(p[1:], axes=[0]) }");
  EXPECT_THAT(
      fusewright({"explain", file}).output,
      AllOf(HasSubstr("2 segments"), HasSubstr("not pointwise: the segment has a reduction"),
            HasSubstr("merges refused")));
  const llvm::json::Value report = llvm::cantFail(llvm::json::parse(
      fusewright({"explain", norm, "--size=n=8", "--arch=sm_90", "--json"}).output));
  const llvm::json::Object& kernel =
      *report.getAsObject()->getArray("kernels")->front().getAsObject();
  EXPECT_EQ(kernel.getString("scheduler"), "normalization");
  EXPECT_EQ(kernel.getInteger("index_bits"), 32);
  EXPECT_EQ(kernel.getInteger("bytes"), (4 * 8 + 1) * 7168 * 2);
  EXPECT_GT(kernel.getInteger("registers"), 0);
}

TEST_F(Cli, ExplainWritesAPageWithCutsAndSource) {
  const std::string file = fileWith(
      "fusion f(x: f32[64, 512]) { p = softmax(x, axis=1)\n return sum(p[1:], axes=[0]) }");
  EXPECT_THAT(fusewright({"explain", file, "--html", "--arch=sm_90"}).output,
              AllOf(StartsWith("<!DOCTYPE html>"), HasSubstr(">x = input<"),
                    HasSubstr(">segment 1</a>, which shares"), HasSubstr("FW_KERNEL(")));
  expectError({"explain", file, "--html", "--json"}, 2, "excludes");
}

TEST_F(Cli, BenchCountsTheBytesThatMustMove) {
  const std::string file =
      fileWith("fusion f(t: f32[100000, 64], i: i64[1000]) { return embedding(i, t) }");
  const llvm::json::Value rows =
      llvm::cantFail(llvm::json::parse(fusewright({"bench", file, device, "--json"}).output));
  const llvm::json::Object& row = *rows.getAsArray()->front().getAsObject();
  EXPECT_EQ(row.getInteger("bytes"), 1000 * (8 + 2 * 64 * 4));
  EXPECT_DOUBLE_EQ(row.getNumber("of_copy").value(),
                   row.getNumber("copy_us").value() / row.getNumber("us").value());
}

TEST_F(Cli, FmtPrintsChecksAndRewrites) {
  const std::string file = fileWith(
      "\xef\xbb\xbf"
      "fusion f(x:f32[2]){\r\n\treturn x+1  # größer\r\n}");
  const std::string formatted = "fusion f(x: f32[2]) {\n  return x + 1  # größer\n}\n";
  EXPECT_EQ(fusewright({"fmt", file}).output, formatted);
  EXPECT_EQ(fusewright({"fmt", "--check", file}).status, 1);
  EXPECT_EQ(fusewright({"fmt", "--write", file}).status, 0);
  EXPECT_EQ(readFile(file), formatted);
}

TEST_F(Cli, BadInputNamesItsCauseAndWritesNothing) {
  saveNpy(folder / "w.npy", noise(DType::F64, {7168}));
  writeFile(folder / "cut.npy", readFile(folder / "w.npy").substr(0, 1000));
  const auto expect_bad = [&](const std::string& file, const std::string& flag,
                              const std::string& part) {
    expectError({"run", file, device, flag, "--output", folder / "out"}, 2, part);
    EXPECT_FALSE(std::filesystem::exists(folder / "out"));
  };
  expect_bad(norm, "--input=w=" + folder / "w.npy", "f64[7168]");
  expect_bad(norm, "--input=w=" + folder / "cut.npy", "cut.npy");
  expect_bad(norm, "--input=weight=1", "its inputs are: x, r, w");
  expect_bad(norm, "--size=n=-1", "whole number");
  expect_bad(norm, "--size=rows=1", "'rows'");
  expect_bad(norm, "--size=n=9000000000000000000", "at most 2^48 elements");
  expect_bad(norm, "--frobnicate", "--frobnicate");
  expect_bad(folder / "missing.fuse", "--check", "missing.fuse");
  expect_bad(fileWith("fusion f(x: f32[2]) {\n  return sum(x, axes=[1])\n}"), "--check",
             "f.fuse:2:");
  expect_bad(fileWith("fusion f(x: f32[n]) { return x }"), "--check", "--size n=");
  expect_bad(fileWith("fusion f(x: f32[4, 6], i: i64[4]) { return x + i }"), "--check",
             "'x' and 'i' do not broadcast: 6 meets 4");
  expect_bad(fileWith("fusion f(x: f32[1 << 70]) { return x }"), "--check", "overflows");
  expect_bad(norm, "--seed=-1", "--seed");
  expect_bad(fileWith("fusion f(x: u8[2]) { return x }"), "--input=x=300", "cannot hold 300");
  expect_bad(fileWith("fusion f(x: f32[2], i: i64[1]) { return gather(x, 0, i) }"), "--input=i=2",
             "out of range");
  expectError({"run", norm, device, "--size=n=10000000000"}, 1, "memory");
}

}  // namespace
}  // namespace fusewright
