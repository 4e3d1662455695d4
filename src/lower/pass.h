// One sweep of a thread over its points: the loads, arithmetic and stores that some values need.
#pragma once

#include "lower/digits.h"

namespace fusewright {

/// What the passes of one kernel share.
struct Lowering {
  const Graph& graph;
  const IterationSpace& space;
  const Schedule& schedule;
  Kernel& kernel;
  Digits digits;
  /// For each operation, the variable that holds it now, or -1.
  std::vector<int> held;

  int addVariable(Variable variable);
};

/// Collects statements in any valid order, and then puts them in a good one.
class Pass {
 public:
  explicit Pass(Lowering& lowering) : lowering_(lowering), kernel_(lowering.kernel) {}

  /// The variable for an operation, which is computed now unless it is still held.
  int need(int operation);
  void store(int operation);
  /// Runs after all loads and arithmetic, in the order of the calls, on every step of the serial
  /// loop.
  void addUpdate(Statement statement);

  /// Appends the statements to the kernel, with those that do not vary with the serial loop before
  /// it.
  void finish();

 private:
  /// Loads go before arithmetic, so that they are all in flight at once. A load at a loaded index,
  /// or a scan, has to wait, and raises the depth of what follows from it.
  enum class Step : uint8_t {
    Load,
    FillTile,
    TileFilled,
    ReadTile,
    Compute,
    Scan,
    Store,
    TileWritten,
    DrainTile,
    Update
  };
  struct Entry {
    Statement statement;
    Step step = Step::Compute;
    int depth = 0;
    bool repeats = false;
  };

  int compute(int id);
  int define(Operation operation, Step step, const std::string& name);
  int defineIndex(const IndexExpr& index);
  int access(Operation operation, const Dealing& dealing, Step step, const std::string& name = "");
  Operation globalAccess(const Operation& operation, Dealing& dealing);
  Operation tileAccess(const Operation& operation, Operation::Kind kind, int tile,
                       const Dealing& dealing);
  int addTile(const Operation& operation);
  Dealing widestCopy(const Operation& operation);
  int widthOf(const Operation& operation, const Dealing& dealing) const;
  int stagedLoad(const Operation& load, const std::string& name);
  int scan(const Operation& scan, const std::string& name);
  void addBarriers(bool loops);

  Lowering& lowering_;
  Kernel& kernel_;
  std::vector<Entry> entries_;
  /// Of the variables that this pass defines.
  llvm::DenseMap<int, int> depths_;
};

}  // namespace fusewright
