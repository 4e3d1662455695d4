// What is cached between calls, and what must come from each call.
#include "execute/executor.h"

#include <thread>

#include "cuda/captured_graph.h"
#include "harness/fixtures.h"
#include "harness/test_device.h"

namespace fusewright {
namespace {

using enum DType;
using testing::ElementsAre;

class ExecutorTest : public testing::Test {
 protected:
  static Executor executorOf(const std::string& text) {
    return Executor(parseFusion(text).graph());
  }

  /// Of the first output.
  std::vector<double> run(Executor& executor, const std::vector<Argument>& arguments,
                          const RunOptions& options = {}) {
    return elementsOf(executor.run(device, arguments, options)[0]);
  }

  Tensor onDevice(const std::vector<double>& elements) {
    return upload(tensorOf(F32, elements), device);
  }

  Device& device = testDevice();
};

TEST_F(ExecutorTest, OneShapeInManyLayoutsSharesNoWrongKernel) {
  Executor executor = executorOf("fusion f(x: f32[48, 48]) { return x * x + 2 }");
  const Tensor host = noise(F32, {48 * 48 + 4});
  const Tensor memory = upload(host, device);
  const std::vector<std::pair<Lengths, int64_t>> layouts{{{48, 1}, 0}, {{0, 1}, 0},  {{1, 0}, 0},
                                                         {{1, 48}, 0}, {{48, 1}, 1}, {{48, 1}, 2},
                                                         {{48, 1}, 4}};
  for (const auto& [strides, offset] : layouts) {
    EXPECT_EQ(run(executor, {viewOf(memory, {48, 48}, strides, offset)}),
              elementsOf(runReference(executor.graph(), {viewOf(host, {48, 48}, strides, offset)},
                                      {})[0]));
  }
}

TEST_F(ExecutorTest, OverlapIsCheckedAtEachCall) {
  Executor executor =
      executorOf("fusion f(a: f32[n], b: f32[n]) { return a + flip(b, [0]) into a }");
  const auto ramp = [&] {
    return upload(tabulate(F32, {4000}, [](int64_t i) { return static_cast<double>(i); }), device);
  };
  EXPECT_THAT(run(executor, {ramp(), ramp()}), testing::Each(3999));
  const Tensor both = ramp();
  EXPECT_THAT(run(executor, {both, both}), testing::Each(3999));
}

TEST_F(ExecutorTest, ZerosOfEitherSignAndNansAreDifferentConstants) {
  Executor executor =
      executorOf("fusion f(x: f32[1]) { return cat([x / 0.0, x / -0.0, x / nan]) }");
  EXPECT_THAT(run(executor, {onDevice({1})}), ElementsAre(INFINITY, -INFINITY, testing::IsNan()));
}

TEST_F(ExecutorTest, ScalarsAndOneElementCpuTensorsComeFromEachCall) {
  Executor executor = executorOf(
      "fusion f(x: f32[2], t: bf16[1], z: i8[], s: f64 = 10) { return x * (s + 1) + t + z }");
  const Tensor x = onDevice({1, 2});
  const auto z = [](double value) { return viewOf(tensorOf(I8, {value}), {}, {}); };
  EXPECT_THAT(run(executor, {x, tensorOf(BF16, {0.5}), z(0)}), ElementsAre(11.5, 22.5));
  EXPECT_THAT(run(executor, {x, tensorOf(BF16, {4}), z(-1), Scalar(2.0)}), ElementsAre(6, 9));
}

TEST_F(ExecutorTest, ALargerCpuTensorIsRefused) {
  if (testsOnCpu()) GTEST_SKIP() << "it is in the right place there";
  Executor executor = executorOf("fusion f(x: f32[2], b: f32[2]) { return x + b }");
  EXPECT_THAT([&] { run(executor, {onDevice({1, 2}), tensorOf(F32, {1, 2})}); },
              throwsWith<UserError>("argument 'b' is on cpu"));
}

TEST_F(ExecutorTest, MetadataAloneIsEnoughToCompileButNotToRun) {
  Executor executor = executorOf("fusion f(x: f32[n]) { return -x }");
  const Tensor metadata(nullptr, F32, {2}, {1}, device.place());
  EXPECT_EQ(executor.prepare(device, {metadata}, {}),
            executor.prepare(device, {onDevice({1, 2})}, {}));
  EXPECT_THAT([&] { run(executor, {metadata}); }, throwsWith<UserError>("'x' has no data"));
}

TEST_F(ExecutorTest, ASizeThatOnlyDeadCodeUsesMayBeGiven) {
  Executor executor = executorOf("fusion f[k](x: f32[2]) { unused = arange(k)\n return -x }");
  EXPECT_THAT(run(executor, {onDevice({1, 2})}, {.sizes = {{"k", 5}}}), ElementsAre(-1, -2));
}

TEST_F(ExecutorTest, RandomStateComesByValueOrFromMemory) {
  Executor executor = executorOf("fusion f() { return rand([40]) }");
  const Tensor state = upload(tensorOf(I64, {7, 3}), device);
  const std::vector<double> by_value = run(executor, {}, {.random = {7, 3}});
  EXPECT_EQ(run(executor, {}, {.random_in_memory = static_cast<const uint64_t*>(state.data())}),
            by_value);
  EXPECT_NE(run(executor, {}, {.random = {7, 4}}), by_value);
}

TEST_F(ExecutorTest, IntermediatesComeFromTheCallersAllocatorAndGoAtTheirLastUse) {
  std::string text = "fusion f(x: f32[64, 48]) {\n";
  for (int i = 0; i < 8; ++i)
    text += fmt::format("x = flip(cumsum(x, axis={0}) % 7, [{0}])\n", i % 2);
  Executor executor = executorOf(text + "return x }");
  int alive = 0;
  int most = 0;
  int total = 0;
  RunOptions options;
  options.allocate = [&](int64_t bytes) {
    const std::shared_ptr<void> memory = device.allocate(bytes, nullptr);
    ++total;
    most = std::max(most, ++alive);
    return std::shared_ptr<void>(memory.get(), [memory, &alive](void*) { --alive; });
  };
  run(executor, {upload(wholeNumbers(F32, {64, 48}), device)}, options);
  EXPECT_EQ(alive, 0);
  EXPECT_GE(total, 8);
  EXPECT_LE(most, 5);
}

TEST_F(ExecutorTest, AnArgumentGoesAfterItsLastKernelAndAnOutputComesAtItsFirst) {
  Executor executor = executorOf(R"(fusion f(x: f32[2]) {
    return opaque_result(opaque("call", [-x]), 0, f32, [2]) + 1
  })");
  std::vector<Argument> arguments{onDevice({1, 2})};
  const std::weak_ptr<void> argument = std::get<Tensor>(arguments[0]).owner();
  int allocations = 0;
  RunOptions options;
  options.allocate = [&](int64_t bytes) { return ++allocations, device.allocate(bytes, nullptr); };
  options.call_opaque = [&](int, const std::vector<Tensor>& operands) {
    EXPECT_TRUE(argument.expired());
    EXPECT_EQ(allocations, 1);
    return operands;
  };
  EXPECT_THAT(elementsOf(executor.run(device, arguments, options, &arguments)[0]),
              ElementsAre(0, -1));
}

TEST_F(ExecutorTest, CheckModeNamesTheFirstValueThatDiffers) {
  const Program program(parseFusion(R"(fusion f(x: f32[64, 48], s: f64) {
    shifted = x - amax(x, axes=[0]) + rand([48])
    scaled = shifted * 3 + s
    return softmax(scaled, axis=1), sum(x), scaled
  })")
                            .graph());
  const std::vector<Argument> arguments{upload(wholeNumbers(F32, {64, 48}), device), Scalar(0.5)};
  Plan plan = makePlan(program, bindArguments(program.graph, arguments, {}),
                       factsOf(program.graph, arguments, device.place()), device.info());
  EXPECT_EQ(BoundCall(program, plan, plan.binding, device)
                .run(arguments, {.check = true}, nullptr)
                .size(),
            3);

  for (Step& step : plan.steps) {
    for (Statement& statement : step.kernel.statements) {
      if (statement.operation.value == Scalar(3.0)) statement.operation.value = 4.0;
    }
  }
  const BoundCall broken(program, plan, plan.binding, device);
  EXPECT_THAT(
      [&] { broken.run(arguments, {.check = true}, nullptr); },
      throwsWith<InternalError>("differs from the reference evaluator in 'scaled': at [0, 0]"));
}

TEST_F(ExecutorTest, TooLittleMemoryIsAnErrorThatLeavesItUsable) {
  Executor executor = executorOf("fusion f[n](x: f32[1]) { return broadcast(x, [n]) }");
  EXPECT_THAT([&] { run(executor, {onDevice({5})}, {.sizes = {{"n", int64_t{1} << 38}}}); },
              throwsWith<DeviceError>(testsOnCpu() ? "out of CPU memory" : "out of memory"));
  EXPECT_THAT(run(executor, {onDevice({5})}, {.sizes = {{"n", 2}}}), ElementsAre(5, 5));
}

/// Runs nothing, and remembers what it was asked.
class RecordingDevice : public Device, public LoadedKernel {
 public:
  const DeviceInfo& info() const override { return chip; }
  Place place() const override { return Place::cuda(); }
  std::vector<std::shared_ptr<LoadedKernel>> load(llvm::ArrayRef<KernelGroup> launches) override {
    ++loads;
    return {launches.size(), std::shared_ptr<LoadedKernel>(std::shared_ptr<void>(), this)};
  }
  std::shared_ptr<void> allocate(int64_t bytes, Stream) override {
    return Tensor::empty(U8, {bytes}).owner();
  }
  std::shared_ptr<int32_t> allocateHostWords(size_t count) override {
    const auto words = std::make_shared<std::vector<int32_t>>(count);
    return {words, words->data()};
  }
  void copy(void*, const void*, int64_t, Stream) override { ADD_FAILURE() << "a call copies"; }
  void synchronize(Stream) override { ADD_FAILURE() << "a call waits"; }
  void launch(const Grid&, llvm::ArrayRef<char>, Stream stream) override {
    streams.push_back(stream);
  }

  DeviceInfo chip;
  int loads = 0;
  std::vector<Stream> streams;
};

TEST_F(ExecutorTest, KernelsAreForEachDeviceAndTheStreamForEachCall) {
  RecordingDevice first;
  RecordingDevice second;
  Executor executor = executorOf("fusion f() { return arange(9) }");
  int streams[2] = {};
  executor.run(first, {}, {.stream = &streams[0]});
  executor.run(first, {}, {.stream = &streams[1]});
  executor.run(second, {}, {});
  EXPECT_THAT(first.streams, ElementsAre(&streams[0], &streams[1]));
  EXPECT_EQ(first.loads, 1);
  EXPECT_EQ(second.loads, 1);
}

TEST_F(ExecutorTest, ACachedKernelRunsFromAThreadWithNoContext) {
  Executor executor = executorOf("fusion f(x: f32[2]) { return x * 3 }");
  const Tensor x = onDevice({1, 2});
  run(executor, {x});
  std::thread([&] { EXPECT_THAT(run(executor, {x}), ElementsAre(3, 6)); }).join();
}

TEST_F(ExecutorTest, ACapturedGraphRerunsTheKernelsAndDrawsAnew) {
  if (!testsOnGpu()) GTEST_SKIP() << "the emulator has no graphs";
  Executor executor = executorOf("fusion f(x: f32[2]) { return x + rand([2]) }");
  const std::vector<Argument> arguments{onDevice({10, 20})};
  const Tensor state = upload(tensorOf(I64, {0, 0}), device);
  const Tensor output = onDevice({0, 0});
  run(executor, arguments);
  CapturedGraph graph(CudaDevice::get(0), [&](Stream stream) {
    RunOptions options{.stream = stream,
                       .random_in_memory = static_cast<const uint64_t*>(state.data())};
    EXPECT_THAT([&] { executor.run(device, arguments, options); },
                throwsWith<UserError>("RunOptions::allocate"));
    options.allocate = [&](int64_t) { return output.owner(); };
    executor.run(device, arguments, options);
  });
  for (const uint64_t seed : {1, 2}) {
    device.copy(state.data(), &seed, sizeof(seed), nullptr);
    graph.timeMicroseconds();
    const std::vector<double> replayed = elementsOf(output);
    EXPECT_EQ(replayed, run(executor, arguments, {.random = {seed, 0}}));
  }
}

}  // namespace
}  // namespace fusewright
