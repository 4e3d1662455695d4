#include "fusewright/c_api.h"

#include <set>
#include <thread>

#include "fusewright/counters.h"
#include "harness/fixtures.h"
#include "harness/process.h"
#include "harness/test_device.h"
#include "support/files.h"
#include "tooling/tooling.h"

namespace fusewright {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Tensor owning(DLManagedTensor* managed) {
  const Tensor view = Tensor::fromDLPack(managed->dl_tensor);
  return {view.data(),  view.dtype(),
          view.shape(), view.strides(),
          view.place(), std::shared_ptr<DLManagedTensor>(managed, managed->deleter)};
}

void expectFailure(FusewrightStatus status, const std::string& part,
                   FusewrightStatus wanted = FusewrightUserError) {
  EXPECT_EQ(status, wanted);
  EXPECT_THAT(fusewrightLastError(), HasSubstr(part));
}

class CApi : public testing::Test {
 protected:
  ~CApi() override { fusewrightFree(executable); }

  void load(const std::string& text) {
    writeFile(folder / "f.fuse", text);
    ASSERT_EQ(fusewrightLoad((folder / "f.fuse").c_str(), &executable), FusewrightOk)
        << fusewrightLastError();
  }

  std::vector<Tensor> run(const std::vector<DLTensor>& inputs) const {
    std::vector<DLManagedTensor*> outputs(fusewrightOutputCount(executable));
    if (fusewrightRun(executable, inputs.data(), inputs.size(), outputs.data(), outputs.size(),
                      &options) != FusewrightOk)
      throw std::runtime_error(fusewrightLastError());
    std::vector<Tensor> tensors;
    std::ranges::transform(outputs, std::back_inserter(tensors), owning);
    return tensors;
  }

  FusewrightStatus statusOfRun(const DLTensor& input, const FusewrightOptions* with) const {
    DLManagedTensor stale{};
    DLManagedTensor* output = &stale;
    const FusewrightStatus status = fusewrightRun(executable, &input, 1, &output, 1, with);
    EXPECT_EQ(output != nullptr, status == FusewrightOk);
    if (status == FusewrightOk) output->deleter(output);
    return status;
  }

  ScratchFolder folder;
  FusewrightExecutable* executable = nullptr;
  FusewrightOptions options{.struct_size = sizeof(FusewrightOptions)};
  const Place place = testsOnGpu() ? Place::cuda() : Place::cpu();
  const Tensor on_cpu = tensorOf(DType::F32, {1, 2, 3});
  const Tensor x = copyTo(on_cpu, place);
  float half = 0.5;
  const DLTensor number{.data = &half, .device = {kDLCPU, 0}, .dtype = {kDLFloat, 32, 1}};
};

TEST_F(CApi, TakesNumbersAndDefaultsAndOutputsOutliveTheExecutable) {
  load("fusion f(x: f32[n], s: f64, t: i64 = 10) { return x * s + t, sum(x) }");
  const std::vector<Tensor> outputs = run({x.toDLPack(), number});
  fusewrightFree(std::exchange(executable, nullptr));
  EXPECT_THAT(elementsOf(copyTo(outputs[0], Place::cpu())), ElementsAre(10.5, 11, 11.5));
  EXPECT_THAT(elementsOf(copyTo(outputs[1], Place::cpu())), ElementsAre(6));
}

TEST_F(CApi, DescribesInputsAndOutputs) {
  load("fusion f(x: bf16[n, 3], s: f64) { y = f32(cat([x, x])) * s\n return y }");
  EXPECT_EQ(fusewrightInputCount(executable), 2);
  FusewrightTensorInfo info{};
  ASSERT_EQ(fusewrightDescribeInput(executable, 0, &info), FusewrightOk);
  EXPECT_STREQ(info.name, "x");
  EXPECT_EQ(info.dtype.code, kDLBfloat);
  EXPECT_THAT(std::vector(info.shape, info.shape + info.ndim), ElementsAre(-1, 3));
  ASSERT_EQ(fusewrightDescribeOutput(executable, 0, &info), FusewrightOk);
  EXPECT_STREQ(info.name, "y");
  EXPECT_EQ(info.dtype.bits, 32);
  EXPECT_STREQ(info.extents[0], (2 * Extent::named("n")).str().c_str());
  expectFailure(fusewrightDescribeOutput(executable, 1, &info), "there is no output 1");
}

TEST_F(CApi, AnOutputInPlaceIsItsInput) {
  load("fusion f(x: f32[n]) { return x * 2 into x }");
  EXPECT_EQ(run({x.toDLPack()})[0].data(), x.data());
  EXPECT_THAT(elementsOf(copyTo(x, Place::cpu())), ElementsAre(2, 4, 6));
}

TEST_F(CApi, OptionsGiveSizesTheDeviceAndTheSeed) {
  load("fusion f[k]() { return rand([k]) }");
  const FusewrightSize size{"k", 5};
  options.sizes = &size;
  options.size_count = 1;
  options.device = x.toDLPack().device;
  const auto drawn = [&](uint64_t seed) {
    options.seed = seed;
    const Tensor output = run({})[0];
    EXPECT_EQ(output.place(), place);
    return elementsOf(copyTo(output, Place::cpu()));
  };
  EXPECT_THAT(drawn(1), testing::AllOf(testing::SizeIs(5), drawn(1), testing::Ne(drawn(2))));
}

TEST_F(CApi, PrepareNeedsNoDataButRunDoes) {
  load("fusion f(x: f32[n], s: f64) { return x * s }");
  std::vector<DLTensor> inputs{x.toDLPack(), number};
  inputs[0].data = inputs[1].data = nullptr;
  EXPECT_EQ(fusewrightPrepare(executable, inputs.data(), 2, nullptr, 1), FusewrightOk);
  expectFailure(fusewrightPrepare(executable, inputs.data(), 1, nullptr, 0), "'s' is missing");
  EXPECT_THAT([&] { run({inputs[0], number}); }, throwsWith<std::exception>("'x' has no data"));
  EXPECT_THAT([&] { run({x.toDLPack(), inputs[1]}); },
              throwsWith<std::exception>("'s': it has no data"));
}

TEST_F(CApi, PrepareCanWaitForItsKernels) {
  if (!hasCpuBackEnd()) GTEST_SKIP() << "the reference evaluator compiles nothing";
  load("fusion f(x: f32[n]) { return x * 7013 }");
  const DLTensor input = x.toDLPack();
  const int64_t before = counters().kernels_compiled;
  EXPECT_EQ(fusewrightPrepare(executable, &input, 1, nullptr, 1), FusewrightOk);
  EXPECT_EQ(counters().kernels_compiled, before + 1);
  run({input});
  EXPECT_EQ(counters().kernels_compiled, before + 1);
}

TEST_F(CApi, ABundleNeedsNoCompile) {
  if (!hasCpuBackEnd()) GTEST_SKIP() << "it runs on the CPU back end";
  writeFile(folder / "f.fuse", "fusion f(x: f32[n]) { return x * 7019 }");
  const std::string bundle = folder / "f.bundle";
  ASSERT_EQ(runProcess({FUSEWRIGHT_CLI, "compile", folder / "f.fuse", "--emit=bundle",
                        "--device=cpu", "--size=n=2..4", "-o", bundle})
                .status,
            0);
  const int64_t before = counters().kernels_compiled;
  ASSERT_EQ(fusewrightLoad(bundle.c_str(), &executable), FusewrightOk);
  EXPECT_THAT(elementsOf(run({on_cpu.toDLPack()})[0]), ElementsAre(7019, 14038, 21057));
  EXPECT_EQ(counters().kernels_compiled, before);
}

TEST_F(CApi, BatchInvarianceGivesARowTheSameBits) {
  load("fusion f(x: f32[n, m]) { return sum(x, axes=[1]) }");
  options.batch_invariant = 1;
  const Tensor rows = copyTo(noise(DType::F32, {64, 100000}), place);
  const auto sums = [&](int64_t first, int64_t count) {
    const Tensor batch = viewOf(rows, {count, 100000}, {100000, 1}, first * 100000);
    return elementsOf(copyTo(run({batch.toDLPack()})[0], Place::cpu()));
  };
  const std::vector<double> together = sums(0, 64);
  for (int row = 0; row < 8; ++row) EXPECT_THAT(sums(row, 1), ElementsAre(together[row]));
}

TEST_F(CApi, MemoryComesFromTheCallerAndGoesBack) {
  if (!hasCpuBackEnd()) GTEST_SKIP() << "the reference evaluator has its own memory";
  load("fusion f(x: f32[n]) { return x + 1 }");
  std::set<void*> live;
  options.context = &live;
  options.allocate = [](void* context, size_t bytes) {
    return *static_cast<std::set<void*>*>(context)->insert(std::malloc(bytes)).first;
  };
  options.release = [](void* context, void* data) {
    static_cast<std::set<void*>*>(context)->erase(data);
    std::free(data);
  };
  std::vector<Tensor> outputs = run({on_cpu.toDLPack()});
  EXPECT_THAT(live, ElementsAre(outputs[0].data()));
  outputs.clear();
  EXPECT_THAT(live, testing::IsEmpty());

  options.allocate = [](void*, size_t) -> void* { return nullptr; };
  expectFailure(statusOfRun(on_cpu.toDLPack(), &options), "out of memory", FusewrightDeviceError);
  options.allocate = [](void*, size_t) -> void* { throw 1; };
  expectFailure(statusOfRun(on_cpu.toDLPack(), &options), "exception", FusewrightInternalError);
}

TEST_F(CApi, AnOutputGoesIntoTheCallersTensor) {
  load("fusion f(x: f32[n]) { return x + 1, x * 2 }");
  const Tensor mine = Tensor::empty(DType::F32, on_cpu.shape());
  const std::array into{DLTensor{}, mine.toDLPack()};
  options.into = into.data();
  options.into_count = into.size();
  const std::vector<Tensor> outputs = run({on_cpu.toDLPack()});
  EXPECT_EQ(outputs[1].data(), mine.data());
  EXPECT_EQ(elementsOf(mine).back(), 2 * elementsOf(on_cpu).back());
  EXPECT_EQ(elementsOf(outputs[0]).back(), elementsOf(on_cpu).back() + 1);
}

TEST_F(CApi, ReportsTheTimeOfEachKernel) {
  if (!hasCpuBackEnd()) GTEST_SKIP() << "the reference evaluator has no kernels";
  load("fusion f(x: f32[n]) { y = x + 1\n return y }");
  std::vector<std::string> seen;
  options.context = &seen;
  options.on_kernel_time = [](void* context, const char* name, const char* result, double time) {
    EXPECT_GT(time, 0);
    static_cast<std::vector<std::string>*>(context)->push_back(std::string(name) + " " + result);
  };
  run({on_cpu.toDLPack()});
  EXPECT_THAT(seen, ElementsAre("fw_pointwise_0_f y"));
}

TEST_F(CApi, OptionsMayBeOlderOrNewer) {
  load("fusion f(x: f32[n]) { return x + 1 }");
  struct {
    FusewrightOptions known;
    uint64_t later;
  } newer{{.struct_size = sizeof(newer)}};
  EXPECT_EQ(statusOfRun(x.toDLPack(), &newer.known), FusewrightOk);
  newer.later = 1;
  expectFailure(statusOfRun(x.toDLPack(), &newer.known), "this version");

  options.size_count = 1;
  expectFailure(statusOfRun(x.toDLPack(), &options), "'sizes' is null");
  options.struct_size = offsetof(FusewrightOptions, size_count);
  EXPECT_EQ(statusOfRun(x.toDLPack(), &options), FusewrightOk);
  options.struct_size = 0;
  expectFailure(statusOfRun(x.toDLPack(), &options), "sizeof(FusewrightOptions)");
}

TEST_F(CApi, MistakesNameTheirCause) {
  expectFailure(fusewrightLoad("/no/file.fuse", &executable), "/no/file.fuse");
  expectFailure(fusewrightLoad(nullptr, &executable), "'path' is null");
  expectFailure(statusOfRun(number, nullptr), "'executable' is null");
  load("fusion f(x: f32[n]) { return x + 1 }");
  expectFailure(statusOfRun(number, nullptr), "'x': expected a tensor f32[n]");
  DLTensor input = x.toDLPack();
  expectFailure(fusewrightRun(executable, &input, 1, nullptr, 0, nullptr), "must be 1");
  expectFailure(fusewrightPrepare(executable, nullptr, 1, nullptr, 0), "'inputs' is null");
  EXPECT_THAT([&] { run({input, input}); }, throwsWith<std::exception>("too many inputs"));
  input.device.device_type = kDLVulkan;
  expectFailure(statusOfRun(input, nullptr), "argument 'x': DLPack device type 7");
}

TEST_F(CApi, ThreadsShareAnExecutableButNotTheirErrors) {
  load("fusion f(x: f32[n]) { return x + 1 }");
  std::vector<std::jthread> threads;
  for (int rank = 20; rank < 24; ++rank) {
    threads.emplace_back([this, rank] {
      EXPECT_STREQ(fusewrightLastError(), "");
      statusOfRun({.ndim = rank}, nullptr);
      for (int call = 0; call < 50; ++call)
        EXPECT_THAT(elementsOf(copyTo(run({x.toDLPack()})[0], Place::cpu())), ElementsAre(2, 3, 4));
      EXPECT_THAT(fusewrightLastError(), HasSubstr("rank " + std::to_string(rank)));
    });
  }
}

}  // namespace
}  // namespace fusewright
