#include "simplify/simplify.h"

#include <gtest/gtest.h>

#include <ctime>
#include <limits>
#include <utility>

#include "fusewright/builder.h"

namespace fusewright {
namespace {

std::string opsOf(const Graph& graph) {
  std::string text;
  for (const Node& node : graph.nodes) text += (text.empty() ? "" : " ") + opName(node);
  return text;
}

class Simplify : public testing::Test {
 protected:
  Graph simplified(const std::vector<Value>& outputs) {
    for (size_t i = 0; i < outputs.size(); ++i) builder.output("y" + std::to_string(i), outputs[i]);
    Graph graph = simplify(builder.build().graph());
    verify(graph);
    return graph;
  }

  FusionBuilder builder{"f"};
  Value x = builder.tensor("x", DType::F32, {Extent::named("n")});
};

TEST_F(Simplify, FoldsConstantsWithTheRoundingOfTheirDType) {
  const Graph graph =
      simplified({builder.full({}, 256, DType::BF16) + 1, builder.full({}, 200, DType::U8) * 2,
                  builder.name(sqrt(builder.constant(int64_t{9})), "three")});
  ASSERT_EQ(opsOf(graph), "input constant constant constant");
  EXPECT_EQ(graph[1].value, Scalar(256.0));
  EXPECT_EQ(graph[2].value, Scalar(int64_t{144}));
  EXPECT_EQ(graph[3].value, Scalar(3.0));
  EXPECT_EQ(graph[3].name, "three");
  EXPECT_TRUE(graph[3].host_scalar);
}

TEST_F(Simplify, SkipsTheRoundingsOfSmallWholeNumbers) {
  const Value bytes = builder.tensor("bytes", DType::U8, {4});
  const auto centred = [](const Value& codes) {
    return cast(cast(codes, DType::BF16) + 8, DType::F32);
  };
  // Up to 255 + 8, bf16 does not hold every whole number.
  const Graph graph = simplified({centred(bytes & 15), centred(bytes >> 4), centred(bytes)});
  EXPECT_EQ(std::ranges::count(graph.nodes, DType::BF16, &Node::dtype), 1);
}

TEST_F(Simplify, SkipsTheRoundingsToATypeThatHasEveryValue) {
  std::vector<Value> results;
  for (const DType stored : {DType::F8E4M3, DType::F8E5M2, DType::F4E2M1, DType::F8E8M0}) {
    const Value codes = builder.tensor(std::string(dtypeName(stored)) + "_codes", stored, {4});
    for (const DType half : {DType::BF16, DType::F16})
      results.push_back(cast(cast(codes, half), DType::F32));
  }
  const Graph graph = simplified(results);
  EXPECT_EQ(std::ranges::count(graph.nodes, DType::BF16, &Node::dtype), 0);
  // The powers of two go beyond the range of f16.
  EXPECT_EQ(std::ranges::count(graph.nodes, DType::F16, &Node::dtype), 1);
}

TEST_F(Simplify, SharesTheTensorsThatAreMadeOfOneSize) {
  const auto limit = [&] { return clone(builder.size(Extent::named("n") - 1)); };
  const Value positions = builder.tensor("positions", DType::I64, {4});
  const Graph graph = simplified({minimum(positions, limit()) * minimum(positions, limit())});
  EXPECT_EQ(llvm::count_if(graph.nodes, [](const Node& node) { return node.is(Op::Minimum); }), 1);
}

TEST_F(Simplify, DoesNoAlgebraOnReals) {
  EXPECT_EQ(opsOf(simplified({x * 0, x - x, log(exp(x))})), "input constant mul sub exp log");
}

TEST_F(Simplify, SkipsTheUsualStartAndStepOfARange) {
  const Value positions = builder.iota(Extent::named("n"));
  EXPECT_EQ(opsOf(simplified({0 + positions * 1})), "input iota");
}

TEST_F(Simplify, SkipsAnAndWithWhatIsAlwaysTrue) {
  const Value positions = builder.iota(Extent::named("n"));
  const Value always = builder.full({}, true, DType::Bool) & (positions + 0 >= 0);
  EXPECT_EQ(opsOf(simplified({always & (positions < 5)})), "input iota constant lt");
}

TEST_F(Simplify, KeepsAnAndWithWhatMayBeFalse) {
  const Value positions = builder.iota(Extent::named("n"));
  const Value all = (positions >= 1) & (positions - 1 >= 0) & (0 >= positions) & (positions < 5);
  const auto is_and = [](const Node& node) { return node.is(Op::BitwiseAnd); };
  EXPECT_EQ(std::ranges::count_if(simplified({all}).nodes, is_and), 3);
}

TEST_F(Simplify, MergesEqualNodesAndKeepsAName) {
  const Value first = sum(exp(x));
  const Graph graph = simplified({first, builder.name(sum(exp(x)), "total")});
  ASSERT_EQ(opsOf(graph), "input exp sum");
  EXPECT_EQ(graph[2].name, "total");
  EXPECT_EQ(graph.outputs[0].node, 2);
  EXPECT_EQ(graph.outputs[1].node, 2);
}

TEST_F(Simplify, ComparesConstantsByTheirBits) {
  const double nan = std::numeric_limits<double>::quiet_NaN();
  const Graph graph = simplified({x + 0.0, x + -0.0, x + nan, x + nan});
  EXPECT_NE(graph.outputs[0].node, graph.outputs[1].node);
  EXPECT_EQ(graph.outputs[2].node, graph.outputs[3].node);
}

TEST_F(Simplify, KeepsApartWhatDiffersInOneAttribute) {
  const Value twin = builder.tensor("twin", DType::F32, x.shape());
  const auto [variance, centre] = varMean(x, {}, false, 0);
  const Graph graph =
      simplified({x, twin, narrow(x, 0, 0, 2), narrow(x, 0, 1, 2), narrow(x, 0, 0, 2, 2),
                  builder.rand({2}), builder.rand({2}), builder.constant(1.0),
                  builder.full({}, 1, DType::F64), variance, centre, amax(x), amin(x)});
  for (const Output& a : graph.outputs) {
    for (const Output& b : graph.outputs) EXPECT_EQ(a.node == b.node, a.name == b.name);
  }
}

TEST_F(Simplify, LeavesTwoPassesToAVarianceBesideACovariance) {
  const Value y = builder.tensor("y", DType::F32, x.shape());
  const Value dx = x - mean(x);
  const Value dy = y - mean(y);
  const Value dz = -x - mean(-x);
  const Graph graph = fuseStatistics(simplified({sum(dx * dx), sum(dx * dy), sum(dz * dz)}));
  EXPECT_EQ(graph[graph.outputs[0].node].combiner, Combiner::Sum);
  EXPECT_EQ(graph[graph.outputs[2].node].combiner, Combiner::Welford);
}

TEST_F(Simplify, DropsDeadNodesButNotInputsRequirementsOrStreams) {
  amax(x + builder.rand(x.shape()));
  builder.scalar("unused", DType::F64, 2.0);
  const Graph graph = simplified({-x});
  EXPECT_EQ(opsOf(graph), "input input neg");
  EXPECT_EQ(graph.inputs[1].node, 1);
  EXPECT_EQ(graph.inputs[1].default_value, Scalar(2.0));
  EXPECT_EQ(graph.requirements.size(), 1);
  EXPECT_EQ(graph.random_streams, 1);
}

TEST_F(Simplify, AHundredThousandOpsTakeNoQuadraticTime) {
  const std::clock_t start = std::clock();
  Value a = x;
  Value b = x;
  // Each layer uses both earlier values, so a walk over paths would never end.
  for (int layer = 0; layer < 25000; ++layer) a = std::exchange(b, a * b + flip(a, {0}) * layer);
  EXPECT_EQ(simplified({b}).size(), 1 + 5 * 25000 - 1);
  EXPECT_LT(std::clock() - start, 10 * CLOCKS_PER_SEC);
}

}  // namespace
}  // namespace fusewright
