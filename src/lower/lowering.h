// What the passes of one kernel share.
#pragma once

#include <map>

#include "indexing/records.h"
#include "lower/digits.h"
#include "schedule/reuse.h"

namespace fusewright {

struct Lowering {
  const Graph& graph;
  const IterationSpace& space;
  const Schedule& schedule;
  Kernel& kernel;
  Digits digits;
  Waiting waiting;
  /// The operations that are put behind a branch, since they compute just one operand of a cat.
  llvm::BitVector branching;
  /// For each operation, the variable that holds it now, or -1.
  std::vector<int> held;
  Records records;
  /// For the operations that wait in shared memory, the loads that fetch them.
  std::map<int, Operation> parked;
  Quantity parked_bytes;

  /// The statements of the present sweep along the row: those before the serial loop, and those in
  /// it.
  std::vector<Statement> hoisted;
  std::vector<Statement> repeated;
  bool loops_backwards = false;

  int addVariable(Variable variable) {
    kernel.variables.push_back(std::move(variable));
    return static_cast<int>(kernel.variables.size()) - 1;
  }
  int addBuffer(Buffer buffer) {
    kernel.buffers.push_back(std::move(buffer));
    return static_cast<int>(kernel.buffers.size()) - 1;
  }
};

}  // namespace fusewright
