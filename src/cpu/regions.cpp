#include "cpu/regions.h"

#include <bit>

#include "cpu/transpose.h"

namespace fusewright::cpu {
namespace {

bool isControl(const Statement& statement) {
  return statement.kind >= Statement::Kind::Barrier;
}

void noteVariables(const Statement& statement, Region& region) {
  llvm::SmallVector<int, 4> read = inputsOf(statement.operation);
  if (statement.result >= 0 && !defines(statement)) read.push_back(statement.result);
  for (const int variable : read) {
    if (!region.live_out.contains(variable)) region.live_in.insert(variable);
  }
  if (statement.result >= 0) region.live_out.insert(statement.result);
  if (statement.kind == Statement::Kind::Advance || statement.kind == Statement::Kind::ScanInWarp)
    region.live_out.insert(statement.operation.operands[0]);
}

/// The loop over a short batch of rows, if the region accumulates nothing but sums of columns, or
/// else 0. Running that loop innermost keeps each column's state in registers.
Dependencies loopOverBatch(const Kernel& kernel, const Region& region) {
  // Hardware prefetchers follow about this many streams.
  constexpr int64_t max_rows = 16;
  Dependencies columns = 0;
  for (const Statement& statement : region.statements) {
    if (statement.kind != Statement::Kind::Accumulate &&
        statement.kind != Statement::Kind::Survey) {
      if (statement.result >= 0 && !defines(statement)) return 0;
      continue;
    }
    const Dependencies state_loops = tileLoops(kernel, kernel.variables[statement.result].loops);
    if (state_loops == 0 || (columns != 0 && state_loops != columns)) return 0;
    columns = state_loops;
  }
  const Dependencies rows = region.loops & ~columns;
  const bool is_short =
      std::has_single_bit(rows) && kernel.loops[std::countr_zero(rows)].count.value <= max_rows;
  return columns != 0 && is_short ? rows : 0;
}

}  // namespace

std::vector<Region> findRegions(const Kernel& kernel) {
  std::vector<Region> regions;
  bool is_open = false;
  bool repeats = false;
  for (const Statement& statement : kernel.statements) {
    const Dependencies loops = tileLoops(kernel, statement.loops);
    const bool is_transposed = canTranspose(kernel, statement);
    const bool stays_alone =
        is_transposed || isControl(statement) || statement.kind == Statement::Kind::Sort;
    if (!is_open || stays_alone || regions.back().loops != loops)
      regions.push_back({.statements = {&statement, size_t{0}},
                         .loops = loops,
                         .repeats = repeats,
                         .is_transposed = is_transposed});
    Region& region = regions.back();
    region.statements = {region.statements.data(), region.statements.size() + 1};
    noteVariables(statement, region);
    is_open = !stays_alone;
    if (isControl(statement)) repeats = statement.kind != Statement::Kind::EndLoop;
  }
  llvm::SmallSetVector<int, 32> live_in;
  for (const Region& region : regions) live_in.set_union(region.live_in);
  for (Region& region : regions) {
    region.live_out.remove_if([&](int variable) { return !live_in.contains(variable); });
    const Statement& first = region.statements[0];
    const bool takes_a_loop = region.is_transposed || first.kind == Statement::Kind::Sort;
    region.innermost = takes_a_loop ? first.across : loopOverBatch(kernel, region);
  }
  return regions;
}

}  // namespace fusewright::cpu
