// What only the CPU back end promises. The other tests run on it too, with --device=cpu.
#include <sys/wait.h>
#include <unistd.h>

#include <cfenv>
#include <set>
#include <thread>

#include "api/cpu_back_end.h"
#include "cpu/compile.h"
#include "cpu/emit.h"
#include "cpu/threads.h"
#include "execute/executor.h"
#include "fuzz/random_case.h"
#include "harness/fixtures.h"
#include "support/shape.h"
#include "tooling/planned_call.h"

extern "C" void omp_set_num_threads(int);  // NOLINT(readability-identifier-naming)

namespace fusewright {
namespace {

using enum DType;
using testing::AllOf;
using testing::Each;
using testing::HasSubstr;
using testing::Not;

std::vector<double> resultOf(const std::string& text, std::vector<Argument> arguments) {
  return elementsOf(Executable(parseFusion(text)).run(std::move(arguments))[0]);
}

TEST(Cpu, ResultsDoNotDependOnTheNumberOfThreads) {
  const Tensor x = noise(F32, {700, 1501});
  for (const char* result :
       {"sum(x)", "sum(x, axes=[0])", "var(x, axes=[0])", "logsumexp(x)",
        "cumsum(reshape(x, [-1]), axis=0)[::997]", "softmax(x, axis=0)[::97]"}) {
    const std::string text = fmt::format("fusion f(x: f32[m, n]) {{ return {} }}", result);
    std::set<std::vector<double>> outcomes;
    for (const int threads : {1, 2, 3, 7}) {
      std::thread([&] {
        omp_set_num_threads(threads);
        outcomes.insert(resultOf(text, {x}));
      }).join();
    }
    EXPECT_EQ(outcomes.size(), 1) << result;
  }
}

TEST(Cpu, SumsOfABillionElementsStayAccurate) {
  // Equal terms are the worst case, since their roundings all go one way.
  const Tensor tenths = tabulate(F32, {1000}, [](int64_t) { return 0.1; });
  const auto expect_sums = [&](const char* result, const Lengths& shape, const Lengths& strides,
                               double count) {
    const std::string text = fmt::format("fusion f(x: f32[m, n]) {{ return {} }}", result);
    EXPECT_THAT(resultOf(text, {viewOf(tenths, shape, strides)}),
                Each(testing::DoubleNear(count * 0.1F, count * 0.1 * 5e-6)))
        << result;
  };
  expect_sums("sum(x)", {1'000'000, 1000}, {0, 1}, 1e9);
  expect_sums("sum(x)", {1, 1'000'000'000}, {0, 0}, 1e9);
  expect_sums("sum(x, axes=[0])", {31'250'000, 32}, {0, 1}, 31'250'000);
  expect_sums("sum(x, axes=[1])", {64, 16'000'000}, {1, 0}, 16e6);
  expect_sums("cumsum(x, axis=1)[:, -1]", {16, 1'000'000}, {1, 0}, 1e6);
  expect_sums("mean(x)", {1'000'000, 1000}, {0, 1}, 1);
}

TEST(Cpu, TheLastWriteOfAScatterWins) {
  const auto counting = [](DType dtype, const Lengths& shape, int64_t limit) {
    return tabulate(dtype, shape, [=](int64_t place) { return place * place % 100003 % limit; });
  };
  const auto expect_in_order = [&](const char* result, const Lengths& x, const Lengths& index,
                                   const Lengths& source) {
    const Fusion fusion =
        parseFusion(fmt::format("fusion f(x: f32{}, i: i64{}, v: f32{}) {{ return {} }}",
                                listText(x), listText(index), listText(source), result));
    const std::vector<Argument> arguments{noise(F32, x), counting(I64, index, 5),
                                          counting(F32, source, 1 << 20)};
    const std::vector<double> wanted = elementsOf(runReference(fusion.graph(), arguments, {})[0]);
    const Executable executable(fusion);
    std::thread([&] {
      omp_set_num_threads(3);
      EXPECT_TRUE(elementsOf(executable.run(arguments)[0]) == wanted) << result;
    }).join();
  };
  expect_in_order("scatter(x, 0, i, v)", {5}, {200'003}, {200'003});
  expect_in_order("scatter(x, 1, i, v)", {3, 5}, {3, 70'001}, {3, 70'001});
  expect_in_order("scatter(x, 0, i, transpose(v, 0, 1))", {5, 300}, {700, 300}, {300, 700});
  expect_in_order("index_copy(x, 1, i, v)", {2, 5, 67}, {1500}, {2, 1500, 67});
  expect_in_order("index_copy(x, 0, i, v)", {5, 3}, {70'001}, {70'001, 3});
  // Memory order is not the order of the writes.
  expect_in_order("scatter(x, 0, flatten(transpose(i, 0, 1)), flatten(transpose(v, 0, 1)))", {5},
                  {30, 70}, {30, 70});
}

TEST(Cpu, ManyBlocksShareTheUpdateOfACache) {
  for (const char* text : {"fusion f(x: f32[2, 8, 4096, 128], i: i64[512], v: f32[2, 8, 512, 128]) "
                           "{ return index_copy(x, 2, i, v) into x }",
                           "fusion f(x: f32[4096, 16, 128], i: i64[512], v: f32[512, 16, 128]) { "
                           "return index_copy(x, 0, i, v) into x }"}) {
    const Plan plan = planOf(parseFusion(text), {}, cpuInfo(""));
    EXPECT_GE(plan.steps.back().kernel.blocks.value, 16) << text;
  }
}

TEST(Cpu, ProductsDoNotOverflowOnTheWay) {
  for (const DType dtype : {F32, F64}) {
    const auto result = [&](const char* expression, const Tensor& x) {
      return resultOf(
          fmt::format("fusion f(x: {}[n]) {{ return {} }}", dtypeName(dtype), expression), {x});
    };
    const Tensor from_zero = tabulate(dtype, {300'000}, [](int64_t place) { return place * 1e30; });
    EXPECT_THAT(result("cumprod(x, axis=0)", from_zero), Each(0));
    EXPECT_THAT(result("prod(x)", from_zero), Each(0));
    // The product falls to 2^-1000, and comes back.
    const Tensor valley =
        tabulate(dtype, {20}, [](int64_t place) { return place < 10 ? 0x1p-100 : 0x1p100; });
    EXPECT_EQ(result("cumprod(x, axis=0)", valley).back(), 1);
    EXPECT_THAT(result("prod(x)", tensorOf(dtype, {0, 2, INFINITY})), Each(testing::IsNan()));
  }
}

TEST(Cpu, VariancesDoNotOverflowOnTheWay) {
  const auto expect_near = [](const char* expression, double size, double wanted) {
    const Tensor x =
        tabulate(F32, {900, 333}, [&](int64_t place) { return place % 2 == 0 ? size : -size; });
    EXPECT_THAT(resultOf(fmt::format("fusion f(x: f32[m, n]) {{ return {} }}", expression), {x}),
                Each(testing::DoubleNear(wanted, wanted * 1e-6)))
        << expression << " of " << size;
  };
  expect_near("var(x, correction=0)", 1e18, 1e36);
  for (const double size : {1e18, 1e30, 1e-30}) {
    expect_near("std(x, correction=0)", size, size);
    expect_near("sqrt(var(x, axes=[0], keepdim=true, correction=0))", size, size);
  }
}

TEST(Cpu, ANormKeepsItsVarianceInF32) {
  const auto has_f64 = [](const char* expression) {
    const Fusion fusion =
        parseFusion(fmt::format("fusion f(x: f32[8, 64]) {{ return {} }}", expression));
    const Program program(fusion.graph(), {.is_cpu = true});
    return llvm::any_of(program.graph.nodes,
                        [](const Node& node) { return node.dtype == F64 && !node.host_scalar; });
  };
  EXPECT_FALSE(has_f64("layer_norm(x)"));
  EXPECT_TRUE(has_f64("var(x)"));
}

size_t bitcodeBytes(const Kernel& kernel) {
  const cpu::Target target = cpu::hostTarget();
  return cpu::emitLlvm(kernel, target)->finish().size();
}

TEST(Cpu, CodeGrowsLinearlyWithNestedDivisions) {
  const auto bytes_for = [](int rounds) {
    std::string text = "fusion f(x: f32[6, 35]) {\n";
    for (int round = 0; round < rounds; ++round) {
      for (const char* shape : {"[10, 21]", "[14, 15]", "[6, 35]"})
        text += fmt::format("x = reshape(transpose(x, 0, 1), {})\n", shape);
    }
    return bitcodeBytes(
        planOf(parseFusion(text + "return x }"), {}, cpuInfo("")).steps.at(0).kernel);
  };
  EXPECT_LT(bytes_for(4), 3 * bytes_for(2));
}

TEST(Cpu, ALongChainOfNormsIsCutIntoSmallKernels) {
  std::string text = "fusion f(x: f32[9, 64]) {\n";
  for (int layer = 0; layer < 12; ++layer) text += "x = softmax(layer_norm(x), 1)\n";
  const Plan plan = planOf(parseFusion(text + "return x }"), {}, cpuInfo(""));
  for (const Step& step : plan.steps) EXPECT_LE(step.runtime.sweeps, 8);
  EXPECT_LE(plan.steps.size(), 6);
}

TEST(Cpu, SmallWorkStaysOnTheCallingThread) {
  const auto threads_used = [](int64_t blocks, int64_t wanted) {
    std::vector<std::thread::id> owners(blocks);
    std::thread::id caller;
    std::thread([&] {
      caller = std::this_thread::get_id();
      omp_set_num_threads(3);
      cpu::shareBlocks(blocks, wanted, [&](int64_t first, int64_t end) {
        std::fill(owners.begin() + first, owners.begin() + end, std::this_thread::get_id());
      });
    }).join();
    EXPECT_EQ(owners[0], caller);
    EXPECT_THAT(owners, Each(Not(std::thread::id())));
    return std::set(owners.begin(), owners.end()).size();
  };
  EXPECT_EQ(threads_used(100, 0), 1);
  EXPECT_EQ(threads_used(100, 2), 2);
  EXPECT_EQ(threads_used(100, 50), 3);
  EXPECT_EQ(threads_used(1, 50), 1);
}

TEST(Cpu, AForkedChildCanRunKernels) {
  const Executable total(parseFusion("fusion f(x: f32[n]) { return sum(x) }"));
  const Tensor x = wholeNumbers(F32, {1 << 20});
  const std::vector<double> in_parent = elementsOf(total.run({x})[0]);
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    _exit(elementsOf(total.run({x})[0]) == in_parent ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(Cpu, AForkAndAnExitWaitForKernelsThatAreBeingPrepared) {
  const Tensor x = tensorOf(F32, {1, 2});
  const Executable before(parseFusion("fusion f(x: f32[2]) { return x * 101 }"));
  before.prepare({x});
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    if (elementsOf(before.run({x})[0])[1] != 202) _exit(1);
    static std::shared_future<void> done =
        Executable(parseFusion("fusion f(x: f32[2]) { return x * 103 }")).prepare({x});
    // This runs before the globals of the compile are destroyed, and spares the test's own.
    std::atexit(
        [] { _exit(done.wait_for(std::chrono::seconds(0)) == std::future_status::ready ? 0 : 2); });
    std::exit(3);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(Cpu, TheCallersRoundingModeChangesNoResult) {
  const Executable third(parseFusion("fusion f(x: f32[n]) { return x / 3 }"));
  const Tensor x = noise(F32, {1 << 20});
  const std::vector<double> wanted = elementsOf(third.run({x})[0]);
  std::fesetround(FE_UPWARD);
  const Tensor y = third.run({x})[0];
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
  EXPECT_TRUE(elementsOf(y) == wanted);
}

TEST(Cpu, ABadIndexThrowsFromItsOwnCall) {
  const Executable pick(parseFusion("fusion f(x: f32[3], i: i64[1]) { return gather(x, 0, i) }"));
  const Tensor x = tensorOf(F32, {4, 5, 6});
  EXPECT_THAT([&] { pick.run({x, tensorOf(I64, {3})}); }, throwsWith<UserError>("out of range"));
  EXPECT_THAT(elementsOf(pick.run({x, tensorOf(I64, {2})})[0]), testing::ElementsAre(6));
}

TEST(Cpu, ReleasedMemoryIsUsedAgainButLiveMemoryIsNot) {
  std::shared_ptr<void> first = cpuDevice().allocate(3 << 20, nullptr);
  const void* address = first.get();
  EXPECT_NE(cpuDevice().allocate(3 << 20, nullptr).get(), address);
  first.reset();
  EXPECT_EQ(cpuDevice().allocate(3 << 20, nullptr).get(), address);
}

TEST(Cpu, ABinaryThatIsNoObjectFileIsRefused) {
  EXPECT_THAT([] { cpuDevice().loadBinary({"kernel", "no object"}); },
              throwsWith<DeviceError>("cannot load a kernel"));
}

TEST(Cpu, ChangingSizesNeedFewKernels) {
  const Fusion norm = parseFusion("fusion f(x: bf16[m, n]) { return softmax(x, axis=1) }");
  const cpu::Target target = cpu::hostTarget();
  std::set<std::string> kernels;
  for (int64_t columns = 300; columns < 4000; columns += 37) {
    const Call call = describeCall(norm, {.sizes = {{"m", 1000 + 3 * columns}, {"n", columns}}});
    const PlannedCall planned(norm, call, {.is_cpu = true});
    kernels.insert(cpu::emitLlvm(planned.plan.steps[0].kernel, target)->finish());
  }
  EXPECT_LE(kernels.size(), 8);
}

#ifdef __x86_64__
std::string assemblyOf(const std::string& text, const std::string& arch) {
  const Fusion fusion = parseFusion(text);
  return compileCall(fusion, describeCall(fusion, {}), {true, arch}, Emit::Assembly);
}

TEST(Cpu, EachChipGetsItsOwnVectorsMasksAndConversions) {
  const std::string text = "fusion f(x: f32[1001], h: f16[1001]) { return bf16(x * x + h) }";
  EXPECT_THAT(assemblyOf(text, "sapphirerapids"),
              AllOf(HasSubstr("%zmm"), HasSubstr("{%k"), HasSubstr("vcvtneps2bf16"),
                    Not(HasSubstr("vfmadd"))));
  EXPECT_THAT(assemblyOf(text, "x86-64-v3"), AllOf(HasSubstr("%ymm"), HasSubstr("maskmov"),
                                                   HasSubstr("vcvtph2ps"), Not(HasSubstr("%zmm"))));
  EXPECT_THAT(assemblyOf(text, "x86-64"),
              AllOf(HasSubstr("mulps"), Not(HasSubstr("%ymm")), Not(HasSubstr("call"))));
  EXPECT_THAT([&] { assemblyOf(text, "pentium"); }, throwsWith<UserError>("unknown CPU 'pentium'"));
}

// Not every machine can run the code, but LLVM must at least take it.
TEST(Cpu, RandomFusionsCompileForAvx512) {
  const cpu::Target target = cpu::namedTarget("sapphirerapids");
  for (int seed = 0; seed < 40; ++seed) {
    const fuzz::Case test = fuzz::randomCase(seed, false);
    const Call call{fuzz::randomArguments(test), test.graph.default_sizes};
    const Fusion fusion(std::make_shared<const Graph>(test.graph));
    const PlannedCall planned(fusion, call, {true, target.name});
    for (const Step& step : planned.plan.steps) {
      const auto code = cpu::emitLlvm(step.kernel, target);
      code->finish();
      EXPECT_THAT(cpu::compile(*code, "kernel", cpu::Output::Object),
                  testing::StartsWith("\177ELF"));
    }
  }
}

TEST(Cpu, ATransposeShufflesRegisters) {
  EXPECT_THAT(
      assemblyOf("fusion f(x: bf16[256, 256]) { return clone(permute(x, [1, 0])) }", "x86-64-v3"),
      HasSubstr("vpunpcklwd"));
}
#endif

TEST(Cpu, AVectorWhoseUpperHalfIsNeverWantedDoesNotLoadIt) {
  const Rescheduler too_wide = [](AnySchedule& schedule, const RuntimeInfo&) {
    schedule = Schedule{.groups = {{.axes = {1}, .vector = 16}, {.axes = {0}, .unroll = 5}}};
  };
  // The tensors differ in the side that their forbidden page is on.
  for (const int64_t rows : {8, 12}) {
    agreed(
        fmt::format("fusion f(x: f32[{0}, 8], w: f32[{0}, 1]) {{ return x * w, clone(x) }}", rows),
        {noise(F32, {rows, 8}), noise(F32, {rows, 1})}, {.reschedule = too_wide});
  }
}

/// The cuts and tiles that the small tensors of the random fusions do not reach.
TEST(Cpu, LargeShapesAgreeWithTheReference) {
  const auto expect_agreement = [](const char* result, const Lengths& shape) {
    const Fusion fusion =
        parseFusion(fmt::format("fusion f(x: f32[a, b, c]) {{ return {} }}", result));
    const Call call{{noise(F32, shape)}};
    const std::vector<Tensor> outputs = runCall(Executable(fusion), call, Engine::Cpu, 0);
    EXPECT_THAT(differencesFromReference(fusion, call, Engine::Cpu, 0, outputs), testing::IsEmpty())
        << result;
  };
  expect_agreement("softmax(x, axis=2)", {1, 17, 20'011});
  expect_agreement("softmax(x, axis=2)", {1, 2, 150'001});
  expect_agreement("softmax(x, axis=1)", {2, 1201, 203});
  expect_agreement("x - var(x, axes=[0, 2], keepdim=true)", {37, 17, 529});
  expect_agreement("x - var(x, axes=[0, 2], keepdim=true)", {2003, 16, 10});
  expect_agreement("x - mean(x, axes=[2], keepdim=true), sum(x, axes=[0, 1])", {3, 301, 517});
  expect_agreement("sum(x, axes=[2]), amax(x, axes=[1])", {1, 67, 5003});
  expect_agreement("argmax(x, axis=1)", {2, 40'001, 3});
  expect_agreement("cumsum(x, axis=1)", {1, 20'001, 19});
  expect_agreement("clone(bf16(permute(x, [0, 2, 1]))), u8(abs(x))", {2, 389, 277});
}

}  // namespace
}  // namespace fusewright
