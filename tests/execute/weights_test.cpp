// A weight is held once: the form that its product reads replaces it.
#include "api/describe.h"
#include "fusewright/builder.h"
#include "harness/fixtures.h"
#include "support/shape.h"
#include "support/weight.h"
#include "tooling/tooling.h"

namespace fusewright {
namespace {

/// A weight of small whole numbers, and a way to see whether its own memory has been freed.
struct WatchedWeight {
  WatchedWeight(DType dtype, const Lengths& shape)
      : elements(tabulate(dtype, shape,
                          [](int64_t place) { return static_cast<double>(place * 7 % 23); })) {
    const Tensor copy = copyOf(elements);
    memory = copy.owner();
    weight = std::make_shared<Weight>(copy);
  }

  void expectReplaced() const {
    EXPECT_TRUE(memory.expired());
    EXPECT_EQ(elementsOf(weight->elements()), elementsOf(elements));
  }

  Tensor elements;
  std::weak_ptr<void> memory;
  WeightRef weight;
};

class HeldOnce : public testing::Test {
 protected:
  void SetUp() override {
    if (!hasCpuBackEnd()) GTEST_SKIP() << "it is about the CPU's products";
  }

  /// Runs the fusion before and in check mode, and compares it with the reference evaluator.
  static void runWith(const Fusion& fusion, DType dtype, const Lengths& shape) {
    const Executable executable(fusion);
    const std::vector<Argument> x{
        tabulate(dtype, shape, [](int64_t place) { return static_cast<double>(place % 3); })};
    const std::vector<Tensor> got = executable.run(x);
    executable.run(x, {.check = true});
    const std::vector<Tensor> want = runCall(executable, {x}, Engine::Reference, 0);
    for (const auto& [ours, theirs] : llvm::zip_equal(got, want))
      EXPECT_EQ(elementsOf(ours), elementsOf(theirs));
  }
};

TEST_F(HeldOnce, JoinedLayersReplaceTheirParts) {
  for (const DType dtype : {DType::F32, DType::F16}) {
    const WatchedWeight first(dtype, {40, 64});
    const WatchedWeight second(dtype, {40, 32});
    std::vector<const void*> joined;
    for (const int64_t rows : {9, 70}) {
      FusionBuilder builder("layers");
      const Value x = builder.tensor("x", dtype, {rows, 40});
      builder.output("a", matmul(x, sharedWeight(builder, "first", first.weight)));
      builder.output("b", matmul(x, sharedWeight(builder, "second", second.weight)));
      const Fusion fusion = builder.build();
      runWith(fusion, dtype, {rows, 40});
      joined.push_back(Executable(fusion).fusion().graph().weights.at(0).weight.get());
    }
    EXPECT_EQ(joined[0], joined[1]);
    first.expectReplaced();
    second.expectReplaced();
  }
}

TEST_F(HeldOnce, ArrangedFiltersReplaceAWeightOfAnyDtype) {
  using enum DType;
  for (const auto& [images, dtype] : {std::pair(F32, F32), {BF16, BF16}, {U8, I8}}) {
    const WatchedWeight filters(dtype, {32, 3, 3, 16});
    FusionBuilder builder("layer");
    const Value weight = permute(sharedWeight(builder, "w", filters.weight), {0, 3, 1, 2});
    builder.output("y", convolution(builder.tensor("x", images, {1, 16, 6, 6}), weight));
    runWith(builder.build(), images, {1, 16, 6, 6});
    filters.expectReplaced();
  }
}

TEST_F(HeldOnce, AKernelStillReadsAWeightThatAProductHasReplaced) {
  const WatchedWeight table(DType::F32, {48, 40});
  FusionBuilder product("product");
  product.output("y", matmul(product.tensor("x", DType::F32, {9, 48}),
                             sharedWeight(product, "w", table.weight)));
  runWith(product.build(), DType::F32, {9, 48});

  FusionBuilder sum("sum");
  sum.output("y", sum.tensor("x", DType::F32, {48, 40}) + sharedWeight(sum, "w", table.weight));
  runWith(sum.build(), DType::F32, {48, 40});
  EXPECT_EQ(elementsOf(table.weight->elements()), elementsOf(table.elements));
}

TEST(Weights, KeepMemoryThatIsTheUsers) {
  const auto numbers = std::make_shared<std::vector<float>>(4, 1.0F);
  const Weight weight(Tensor(numbers->data(), DType::F32, {4}, {1}, Place::cpu(), numbers));
  weight.replaceBy([] { return Tensor::empty(DType::F32, {4}); });
  EXPECT_EQ(numbers.use_count(), 2);
  EXPECT_EQ(weight.elements().data(), numbers->data());
}

}  // namespace
}  // namespace fusewright
