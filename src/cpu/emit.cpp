// Emits the loops of a kernel, which nest like this:
//
//   for each block of this thread's range
//     for each step of the serial loop, if there is one
//       for each region, one after another
//         for each vector of the tile
//           the region's statements
#include "cpu/emit.h"

#include <bit>

#include "cpu/attention.h"
#include "cpu/attention_gradient.h"
#include "cpu/interior.h"
#include "cpu/lookups.h"
#include "cpu/prefetcher.h"
#include "cpu/sort_keys.h"
#include "cpu/transpose.h"
#include "device/argument_holder.h"
#include "lower/tile_program.h"

namespace fusewright::cpu {
namespace {

using Kind = Statement::Kind;

class Emitter {
 public:
  Emitter(Code& code, const Kernel& kernel, llvm::ArrayRef<size_t> offsets = {})
      : code_(code),
        kernel_(kernel),
        regions_(findRegions(kernel)),
        indices_(
            code, kernel, [this](int variable) { return variables_.get(variable); }, offsets),
        variables_(code, kernel, indices_, regions_),
        writer_(code, kernel, indices_, variables_),
        lookups_(code, kernel, regions_, indices_, variables_, writer_),
        prefetcher_(code, kernel, regions_, offsets) {}

  void run() {
    const Vector first = code_.argument(1);
    code_.loop(code_.argument(2) - first, [&](const Vector& number) {
      indices_.set(*kernel_.block, first + number);
      emitRegions(regions_);
    });
  }

 private:
  void emitRegions(llvm::ArrayRef<Region> regions) {
    while (!regions.empty()) {
      const Region& region = regions.front();
      const Kind kind = region.statements[0].kind;
      regions = regions.drop_front();
      if (kind != Kind::BeginLoop && kind != Kind::BeginLoopBackwards) {
        prefetcher_.lookAhead(region, indices_);
        emitLoops(region, region.loops);
        continue;
      }
      const auto inside = regions.take_until(
          [](const Region& next) { return next.statements[0].kind == Kind::EndLoop; });
      emitSerialLoop(inside, region.statements[0]);
      regions = regions.drop_front(inside.size() + 1);
    }
  }

  void emitSerialLoop(llvm::ArrayRef<Region> inside, const Statement& begin) {
    const Loop& loop = kernel_.loops[std::countr_zero(kernel_.serial)];
    const IndexExpr& steps = begin.operation.index;
    const Vector count = steps.isIndirect() ? indices_(steps) : indices_.number(loop.count);
    const auto run = [&] {
      code_.loop(count, [&](const Vector& turn) {
        indices_.set(*loop.variable,
                     begin.kind == Kind::BeginLoopBackwards ? count - 1 - turn : turn);
        emitRegions(inside);
      });
    };
    steps.isIndirect() ? code_.branch(count > 0, Code::Odds::Even, run) : run();
  }

  /// Opens the `remaining` loops of a region, one by one. A variable is loaded from its array, and
  /// stored back, in the innermost loop that it varies with. Inside that it stays in registers.
  void emitLoops(const Region& region, Dependencies remaining) {
    const Statement& first = region.statements[0];
    if (region.is_transposed && remaining == first.across)
      return transposeAccess(code_, kernel_, indices_, variables_, first);
    if (first.kind == Kind::Sort && remaining == first.across) return sortRow(first);
    if (remaining == 0) {
      prefetcher_.write(region, indices_);
      return emitVector(region.statements);
    }

    const int number =
        std::countr_zero(remaining == region.innermost ? remaining : remaining & ~region.innermost);
    const Loop& loop = kernel_.loops[number];
    const auto changes_here = [&](int variable) {
      return (kernel_.variables[variable].loops & remaining) == bit(number);
    };
    code_.loop(indices_.number(loop.count), [&](const Vector& step) {
      indices_.set(*loop.variable, step);
      for (const int input : llvm::make_filter_range(region.live_in, changes_here))
        variables_.fetch(input);
      emitLoops(region, remaining & ~bit(number));
      for (const int output : llvm::make_filter_range(region.live_out, changes_here))
        variables_.keep(output);
    });
  }

  /// A row of several vectors lies in its variable's array, where the row's loop is the innermost.
  void sortRow(const Statement& sort) {
    const Operation& operation = sort.operation;
    if (sort.across != 0)
      indices_.set(*kernel_.loops[std::countr_zero(sort.across)].variable, code_.constant(i64, 0));
    code_.callProcedure(operation.dtype == DType::I32 ? sort_i32_function : sort_i64_function,
                        {variables_.addressOf(sort.result, sort.across != 0),
                         indices_(operation.index), code_.constant(i64, operation.kept)});
  }

  void emitVector(llvm::ArrayRef<Statement> statements) {
    const std::optional<Interior> interior = findInterior(statements);
    if (!interior) return emitStatements(statements);
    code_.branch(
        indices_.inAllLanes(interior->condition), Code::Odds::Mostly,
        [&] { emitStatements(interior->statements); }, [&] { emitStatements(statements); });
  }

  void emitStatements(llvm::ArrayRef<Statement> statements) {
    while (!statements.empty()) {
      const Predicate& branch = statements[0].branch;
      const auto together =
          statements.take_while([&](const Statement& next) { return next.branch == branch; });
      const auto run = [&] {
        for (const Statement& statement : together) {
          if (const std::optional<Vector> entries = lookups_.lookUp(statement.result))
            variables_.set(statement.result, *entries);
          else
            writer_.write(statement);
        }
      };
      const auto skip = [&] {
        for (const Statement& statement : together) variables_.set(statement.result, Vector(0));
      };
      code_.branch(indices_(branch), Code::Odds::Even, run, skip);
      statements = statements.drop_front(together.size());
    }
  }

  Code& code_;
  const Kernel& kernel_;
  std::vector<Region> regions_;
  Indices indices_;
  Variables variables_;
  StatementWriter writer_;
  Lookups lookups_;
  Prefetcher prefetcher_;
};

void emitMainLoop(Code& code, const Kernel& kernel) {
  switch (kernel.tile_program->schedule.main_loop) {
    case MainLoop::CpuAttention: return emitAttention(code, kernel);
    case MainLoop::CpuGradient: return emitAttentionGradient(code, kernel);
    default: FW_BUG("the main loop is not for a CPU");
  }
}

/// The kernels take turns, and each runs the same fraction of its own blocks as the launch has
/// reached of all. So they go through their rows together.
void emitInTurns(Code& code, const KernelGroup& kernels) {
  const auto offsets = offsetsOf(fieldsOf(kernels));
  // The last fields say where each kernel's blocks end among those of the launch.
  Vectors ends{code.constant(i64, 0)};
  for (const size_t offset : llvm::ArrayRef(offsets).drop_back().take_back(kernels.size()))
    ends.push_back(code.load(code.argument(0).plusBytes(offset), i32).to(i64));

  const auto blocks_per_turn = std::ssize(kernels);
  const Vector turns =
      (code.argument(2) - code.argument(1) + (blocks_per_turn - 1)) / blocks_per_turn;
  code.loop(turns, [&](const Vector& turn) {
    const Vector start = code.argument(1) + turn * blocks_per_turn;
    const Vector stop = atMost(start + blocks_per_turn, code.argument(2));
    llvm::ArrayRef<size_t> remaining = offsets;
    for (size_t number = 0; number < kernels.size(); ++number) {
      const Kernel& kernel = *kernels[number];
      const Vector blocks = ends[number + 1] - ends[number];
      const Vector first = start * blocks / ends.back();
      const Vector end = stop * blocks / ends.back();
      code.branch(first < end, Code::Odds::Even, [&] {
        code.callPart(first, end, [&] { Emitter(code, kernel, remaining).run(); });
      });
      remaining = remaining.drop_front(kernel.parameters.size());
    }
  });
}

}  // namespace

std::unique_ptr<Code> emitLlvm(const KernelGroup& launch, const Target& target) {
  if (launch.size() == 1) return emitLlvm(*launch[0], target);
  auto code = std::make_unique<Code>(target, "kernel");
  emitInTurns(*code, launch);
  return code;
}

std::unique_ptr<Code> emitLlvm(const Kernel& kernel, const Target& target) {
  auto code = std::make_unique<Code>(target, "kernel");
  if (kernel.tile_program)
    emitMainLoop(*code, kernel);
  else
    Emitter(*code, kernel).run();
  return code;
}

}  // namespace fusewright::cpu
