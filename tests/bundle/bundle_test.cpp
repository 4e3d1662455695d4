#include "bundle/bundle.h"

#include "api/cpu_back_end.h"
#include "execute/executor.h"
#include "fusewright/counters.h"
#include "harness/fixtures.h"
#include "harness/process.h"
#include "harness/test_device.h"
#include "support/files.h"
#include "tooling/tooling.h"

namespace fusewright {
namespace {

using enum DType;

// It has each thing that a bundle must store: host arithmetic, a gather, a view, a write in place,
// a layout, and intermediates.
constexpr const char* text = R"(fusion f(x: f32[n, d], i: i32[n], c: f32[n, d], s: f64 = 0.5) {
  y = (x - amax(x, axes=[1], keepdim=true)) * (s * 4 + d)
  return y, picked = index_select(sum(y, axes=[0]), 0, i), turned = permute(x, [1, 0]) as view, c + y into c
})";

class Bundles : public testing::Test {
 protected:
  void SetUp() override {
    if (!hasCpuBackEnd() && !testsOnGpu()) GTEST_SKIP() << "nothing here runs binaries";
  }

  std::string bundleOf(const std::string& source, BundleRequest request) const {
    writeFile(folder / "f.fuse", source);
    if (request.chips.empty()) request.chips = {{.is_cpu = !testsOnGpu()}};
    return compileBundle(folder / "f.fuse", request);
  }

  Executable loaded(const std::string& contents) const {
    writeFile(folder / "f.bundle", contents);
    return Executable::load(folder / "f.bundle");
  }

  static std::vector<Argument> argumentsOf(int64_t n, int64_t d, Place place) {
    const Tensor indices =
        tabulate(I32, {n}, [&](int64_t i) { return static_cast<double>(i % d); });
    return {copyTo(wholeNumbers(F32, {n, d}), place), copyTo(indices, place),
            copyTo(wholeNumbers(F32, {n, d}), place)};
  }

  static void expectRight(const Executable& executable, int64_t n, int64_t d, Place place) {
    const std::vector<Tensor> wanted =
        runReference(parseFusion(text).graph(), argumentsOf(n, d, Place::cpu()), {});
    for (const auto& [got, want] :
         llvm::zip_equal(executable.run(argumentsOf(n, d, place)), wanted))
      EXPECT_EQ(elementsOf(copyTo(got, Place::cpu())), elementsOf(want)) << n << " x " << d;
  }

  static int64_t lookups() {
    const Counters now = counters();
    return now.kernels_compiled + now.memory_hits + now.disk_hits;
  }

  ScratchFolder folder;
  const Place place = testsOnGpu() ? Place::cuda() : Place::cpu();
};

TEST_F(Bundles, ServeTheirRangesWithoutCompilingAndCompileForTheRest) {
  const Executable executable =
      loaded(bundleOf(text, {.ranges = {{"n", {0, 200}}, {"d", {14, 17}}}}));
  const int64_t before = lookups();
  for (const int64_t n : {0, 1, 2, 77, 128, 129, 200}) {
    for (int64_t d = 14; d <= 17; ++d) expectRight(executable, n, d, place);
  }
  EXPECT_EQ(lookups(), before);
  expectRight(executable, 3, 18, place);
  EXPECT_GT(lookups(), before);
}

TEST_F(Bundles, SayWhyTheyDoNotServeACall) {
  const Bundle bundle =
      decodeBundle(bundleOf("fusion f(x: f32[n, 8]) { return -x }",
                            {.ranges = {{"n", {1, 9}}}, .chips = {{.arch = "sm_80"}}}),
                   "f");
  const auto why = [&](int64_t n, ArgumentFacts x, bool invariant = false) {
    return std::get<std::string>(bundle.find(testDevice(), {{"n", n}}, x, invariant));
  };
  using testing::HasSubstr;
  EXPECT_THAT(why(10, {{10, 8}, {8, 1}, 16}), HasSubstr("n from 1 to 9, but this call has 10"));
  EXPECT_THAT(why(2, {{2, 8}, {1, 2}, 16}), HasSubstr("'x' is not row-major"));
  EXPECT_THAT(why(2, {{2, 8}, {8, 1}, 4}), HasSubstr("'x' is not aligned"));
  EXPECT_THAT(why(2, {{2, 8}, {8, 1}, 16}, true), HasSubstr("not batch-invariant"));
  EXPECT_THAT(why(2, {{2, 8}, {8, 1}, 16}), HasSubstr("is for sm_80"));
}

TEST_F(Bundles, FuseAttentionOnAGpuIfItsHeadSizeHasOneValue) {
  const auto fuses = [&](int64_t highest) {
    const std::string contents =
        bundleOf(R"(fusion f(q: bf16[1, 2, 64, d], k: bf16[1, 2, 64, d], v: bf16[1, 2, 64, d]) {
          return attention(q, k, v) })",
                 {.ranges = {{"d", {64, highest}}}, .chips = {{.arch = "sm_90"}}});
    return llvm::none_of(decodeBundle(contents, "f").graph.nodes, std::mem_fn(&Node::isProduct));
  };
  EXPECT_TRUE(fuses(64));
  EXPECT_FALSE(fuses(65));
}

TEST_F(Bundles, HoldAProgramForEachSetOfGuards) {
  // The sum is empty at k = 1, which lies inside a size class.
  const std::string contents = bundleOf(
      "fusion f(a: f32[k, 2], c: f32[2]) { return matmul(permute(a[1:], [1, 0]), a[1:], c) }",
      {.ranges = {{"k", {1, 4}}}});
  const Bundle bundle = decodeBundle(contents, "f");
  ASSERT_EQ(bundle.sections.size(), 2);
  for (const Bundle::Section& section : bundle.sections) {
    const bool uses_library =
        llvm::any_of(bundle.graphOf(section).nodes, std::mem_fn(&Node::isProduct));
    for (const Bundle::Entry& entry : section.entries)
      EXPECT_NE(entry.launch_plan.serves({{"k", 1}}), uses_library);
  }
  const Executable executable = loaded(contents);
  for (const int64_t k : {1, 2, 4}) {
    const Tensor ones = tabulate(F32, {k, 2}, [](int64_t) { return 1; });
    const Tensor y = executable.run({copyTo(ones, place), copyTo(tensorOf(F32, {5, 5}), place)})[0];
    EXPECT_THAT(elementsOf(copyTo(y, Place::cpu())), testing::Each(4 + k));
  }
}

TEST_F(Bundles, KeepTensorMapsWhoseSizesVary) {
  const std::string contents =
      bundleOf("fusion f(q: bf16[2, 8, 64], k: bf16[2, m, 64]) { return attention(q, k, k) }",
               {.ranges = {{"m", {130, 200}}}, .chips = {{.arch = "sm_90"}}});
  EXPECT_THAT(contents, testing::HasSubstr("tensor_map"));
  const Executable executable = loaded(contents);
  if (!testsOnGpu() || testDevice().info().arch != 90) return;
  const int64_t before = lookups();
  for (const int64_t m : {130, 177}) {
    const Tensor k = tabulate(BF16, {2, m, 64}, [&](int64_t i) { return i < m * 64 ? 1 : 2; });
    const Tensor y = executable.run({copyTo(noise(BF16, {2, 8, 64}), place), copyTo(k, place)})[0];
    const std::vector<double> means = elementsOf(copyTo(y, Place::cpu()));
    EXPECT_EQ(std::pair(means.front(), means.back()), std::pair(1.0, 2.0));
  }
  EXPECT_EQ(lookups(), before);
}

TEST_F(Bundles, KeepOpaqueCallsAndReportABadIndex) {
  const Executable executable = loaded(bundleOf(R"(fusion f(x: f32[n], i: i32[1]) {
    return index_select(opaque_result(opaque("same", [-x]), 0, f32, [n]), 0, i) })",
                                                {.ranges = {{"n", {2, 9}}}}));
  const auto pick = [&](double index) {
    const Tensor y = executable.run(
        {copyTo(tensorOf(F32, {1, 2, 3}), place), copyTo(tensorOf(I32, {index}), place)},
        {.call_opaque = [](int, const std::vector<Tensor>& operands) { return operands; }})[0];
    executable.synchronize(place);
    return elementsOf(copyTo(y, Place::cpu()))[0];
  };
  EXPECT_EQ(pick(2), -3);
  EXPECT_THAT([&] { pick(3); }, throwsWith<UserError>("f.fuse:2:12: an index in 'i'"));
}

TEST_F(Bundles, KeepExtremeConstantsPackedTypesAndTheirInvariance) {
  const std::string first = bundleOf(R"(fusion f(x: f32[n, 64]) {
    return f4e2m1(x), i64(x) == -9223372036854775807, i64(x) == 9223372036854775807 })",
                                     {.ranges = {{"n", {1, 8192}}}, .batch_invariant = true});
  const Bundle again = decodeBundle(bundleOf(first, {.ranges = {{"n", {1, 8192}}}}), "f");
  EXPECT_TRUE(again.batch_invariant);
  EXPECT_EQ(again.sections[0].entries.size(), 2);
  EXPECT_EQ(describeCall(loaded(first).fusion(), {}).sizes.at("n"), 8192);
}

TEST_F(Bundles, EveryTruncationAndFlippedByteIsRefused) {
  const std::string whole = bundleOf("fusion f(x: f32[8]) { return -x }", {});
  for (size_t length = 0; length < whole.size(); ++length) {
    const std::string part = whole.substr(0, length);
    // A file too short to be told from .fuse text is no fusion either.
    ASSERT_THROW(isBundle(part) ? void(decodeBundle(part, "f")) : void(loaded(part)), UserError)
        << length;
    std::string flipped = whole;
    flipped[length] = static_cast<char>(flipped[length] ^ (1 << length % 8));
    ASSERT_THROW(decodeBundle(flipped, "f"), UserError) << length;
  }
  EXPECT_THAT([&] { loaded(whole + "\n"); },
              throwsWith<UserError>("f.bundle: the bundle is damaged"));
  EXPECT_THAT([&] { loaded("fusewright bundle 4\n"); }, throwsWith<UserError>("version 4"));
}

TEST_F(Bundles, RangesThatCannotBeMetAreRefused) {
  const std::string source = "fusion f(x: f32[n]) { return narrow(x, 0, 0, 8) * 2 }";
  EXPECT_THAT([&] { bundleOf(source, {}); }, throwsWith<UserError>("--size n=1..1024"));
  EXPECT_THAT([&] { bundleOf(source, {.ranges = {{"m", {1, 2}}}}); },
              throwsWith<UserError>("no size 'm'"));
  EXPECT_THAT([&] { bundleOf(source, {.ranges = {{"n", {9, 8}}}}); },
              throwsWith<UserError>("must ascend"));
  EXPECT_THAT([&] { bundleOf(source, {.ranges = {{"n", {7, 7}}}}); },
              throwsWith<UserError>("must be at most n"));
}

// The file must never be made anew. It is `text` for n from 1 to 100, d = 16, x86-64 and sm_90.
TEST_F(Bundles, OfVersion1StillRunTheirOwnKernels) {
  const Executable executable =
      Executable::load(FUSEWRIGHT_SOURCE_DIR "/tests/bundle/version1.bundle");
  const int64_t before = lookups();
  for (const int64_t n : {1, 100}) expectRight(executable, n, 16, place);
#ifdef __x86_64__
  if (!testsOnGpu() || testDevice().info().arch == 90) EXPECT_EQ(lookups(), before);
#endif
}

// The file must never be made anew. It is a lookup and an indexed write, for x86-64 and sm_90.
TEST_F(Bundles, OfVersion2StillWriteAndReportIndices) {
  const Executable executable =
      Executable::load(FUSEWRIGHT_SOURCE_DIR "/tests/bundle/version2.bundle");
  const Tensor cache = copyTo(tensorOf(DType::F32, {1, 2, 3, 4}), place);
  const auto run = [&](double from, double to) {
    executable.run({cache, copyTo(tensorOf(DType::F32, {10, 20}), place),
                    copyTo(tensorOf(DType::I64, {from}), place),
                    copyTo(tensorOf(DType::I64, {to}), place)});
    executable.synchronize(place);
  };
  const int64_t before = lookups();
  run(1, 2);
  EXPECT_THAT(elementsOf(copyTo(cache, Place::cpu())), testing::ElementsAre(1, 2, 20, 4));
  EXPECT_THAT([&] { run(2, 0); }, throwsWith<IndexError>("'from' is out of range"));
#ifdef __x86_64__
  if (!testsOnGpu() || testDevice().info().arch == 90) EXPECT_EQ(lookups(), before);
#endif
}

}  // namespace
}  // namespace fusewright
