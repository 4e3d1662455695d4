// The Kernel IR's printer, and its verifier on kernels that are broken in one way each.
#include "harness/fixtures.h"
#include "lower/print_kernel.h"
#include "lower/verify_kernel.h"

namespace fusewright {
namespace {

using Action = Statement::Kind;
using testing::HasSubstr;

constexpr const char* long_sum = "fusion f(x: f32[512, 1000000]) { return sum(x * 2, axes=[1]) }";
constexpr const char* transposed = "fusion f(x: f32[512, 512]) { return permute(x, [1, 0]) + x }";

std::vector<Statement>::iterator first(Kernel& kernel, Action action) {
  const auto found = std::ranges::find(kernel.statements, action, &Statement::kind);
  FW_INVARIANT(found != kernel.statements.end(), "the kernel has no such statement");
  return found;
}

std::vector<Statement>::iterator first(Kernel& kernel, Operation::Kind kind) {
  const auto found = llvm::find_if(
      kernel.statements, [&](const Statement& statement) { return does(statement, kind); });
  FW_INVARIANT(found != kernel.statements.end(), "the kernel has no such operation");
  return found;
}

void expectFault(const char* text, llvm::function_ref<void(Kernel&)> damage, const char* fault) {
  Plan plan = planOf(text);
  Kernel& kernel = plan.steps[0].kernel;
  verify(kernel);
  damage(kernel);
  EXPECT_THAT([&] { verify(kernel); }, throwsWith<InternalError>(fault));
}

TEST(KernelVerifier, FindsBrokenDataFlow) {
  using enum Operation::Kind;
  expectFault(
      long_sum, [](Kernel& kernel) { kernel.statements.erase(first(kernel, Load)); },
      "not defined yet");
  expectFault(
      long_sum,
      [](Kernel& kernel) { std::iter_swap(first(kernel, Load), first(kernel, Elementwise)); },
      "not defined yet");
  expectFault(
      long_sum, [](Kernel& kernel) { kernel.statements.push_back(*first(kernel, Constant)); },
      "defines a variable again");
  expectFault(
      long_sum, [](Kernel& kernel) { first(kernel, Elementwise)->operation.operands[0] = 999; },
      "names no variable");
}

TEST(KernelVerifier, FindsWrongTypesAndParameters) {
  using enum Operation::Kind;
  expectFault(
      long_sum, [](Kernel& kernel) { first(kernel, Load)->operation.dtype = DType::F16; },
      "another dtype than its buffer");
  expectFault(
      long_sum, [](Kernel& kernel) { first(kernel, Elementwise)->operation.operands.pop_back(); },
      "wrong number of operands");
  expectFault(
      long_sum,
      [](Kernel& kernel) {
        first(kernel, Action::Accumulate)->result = first(kernel, Load)->result;
      },
      "names no reduction's state");
  expectFault(long_sum, [](Kernel& kernel) { kernel.parameters.clear(); }, "is no parameter");
  expectFault(
      long_sum,
      [](Kernel& kernel) {
        first(kernel, Store)->operation.buffer = first(kernel, Load)->operation.buffer;
      },
      "read-only pointer: store x[");
}

TEST(KernelVerifier, FindsStatementsInTheWrongLoops) {
  using enum Operation::Kind;
  expectFault(
      long_sum, [](Kernel& kernel) { first(kernel, Elementwise)->loops &= ~kernel.lanes; },
      "outside a loop that it varies with");
  expectFault(
      long_sum, [](Kernel& kernel) { kernel.statements.erase(first(kernel, Action::EndLoop)); },
      "never ends its serial loop");
  expectFault(
      long_sum,
      [](Kernel& kernel) {
        std::iter_swap(first(kernel, Action::Accumulate), first(kernel, Action::EndLoop));
      },
      "varies with the serial loop outside it");
  expectFault(
      long_sum,
      [](Kernel& kernel) {
        Statement& sum = *first(kernel, Action::Accumulate);
        sum.loops &= ~kernel.serial;
        std::swap(sum, *first(kernel, Action::EndLoop));
      },
      "a loop that has ended");
}

TEST(KernelVerifier, FindsAMissingBarrier) {
  const auto drop_barrier = [](Kernel& kernel) {
    kernel.statements.erase(first(kernel, Action::Barrier));
  };
  expectFault(long_sum, drop_barrier, "collects with no barrier");
  expectFault(transposed, drop_barrier, "reads a shared tile with no barrier");
}

TEST(KernelPrinter, ShowsLoopsMasksAndWidths) {
  const std::string sum = printKernel(planOf(long_sum).steps[0].kernel);
  EXPECT_THAT(sum, testing::ContainsRegex("\n  loop step < [0-9]+\n    for .*lane < 4\n"
                                          "      %[0-9]+ = load x.* if .* : f32, 4 lanes at once"));
  EXPECT_THAT(sum, testing::ContainsRegex("publish..\n  barrier\n  %[0-9]+.collect"));
  EXPECT_THAT(printKernel(planOf(transposed).steps[0].kernel), HasSubstr("shared x.shared : f32["));
}

TEST(KernelPrinter, ShowsThePiecesOfATileKernel) {
  const Plan plan = planOf("fusion f(q: f16[8, 64]) { return attention(q, q, q) }");
  EXPECT_THAT(printKernel(plan.steps[0].kernel),
              testing::ContainsRegex("\n  piece .* = load q.*\n    return %.*\n  piece .*store "));
}

TEST(KernelPrinter, NamesNestedDivisionsSoThatItsTextStaysShort) {
  std::string body;
  for (int turn = 0; turn < 18; ++turn) body += "x = reshape(permute(x, [1, 0]), [7, 11])\n";
  const Plan plan = planOf("fusion f(x: f32[7, 11]) {\n" + body + "return x + 1 }");
  for (const Step& step : plan.steps) EXPECT_LT(printKernel(step.kernel).size(), 10000);
}

}  // namespace
}  // namespace fusewright
