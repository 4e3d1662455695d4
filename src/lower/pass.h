// What a thread does between two rounds of reductions: loads, arithmetic and stores.
#pragma once

#include "lower/lanes.h"
#include "lower/lowering.h"

namespace fusewright {

/// Collects statements in any valid order, and then puts them in a good one.
class Pass {
 public:
  explicit Pass(Lowering& lowering) : lowering_(lowering), kernel_(lowering.kernel) {}

  /// The variable for an operation, which is computed now unless it is still held.
  int need(int operation);
  void store(int operation);
  /// Starts a reduction's state, adds the thread's elements to it, and returns its variable. If it
  /// `repeats`, it does so at every step of the serial loop.
  int accumulate(const Operation& reduction, bool repeats);
  /// Leaves a held value in shared memory, where later sweeps find it.
  void park(int operation);

  /// Appends the statements to the sweep's.
  void finish();

 private:
  /// Statements are sorted by their depth, and then by their step. So loads go before arithmetic,
  /// and are all in flight at once. The *depth* counts the gathers and scans that a statement
  /// depends on, each of which must wait for something earlier.
  enum class Step : uint8_t {
    Start,
    Load,
    Prefetch,
    Mend,
    Uncover,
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
  /// On a CPU, each phase of a reduction or a scan is a loop nest of its own, and they run in this
  /// order.
  enum class Phase : uint8_t { First, Scan, SecondLook, Merge };
  struct Entry {
    Statement statement;
    Step step = Step::Compute;
    int depth = 0;
    bool repeats = false;
    Phase phase = Phase::First;
  };

  // pass.cpp
  int compute(int id);
  void computeInWords(const Operation& operation, int result);
  void enterBranch(int id, size_t first_entry);
  int define(Operation operation, Step step, const std::string& name);
  int defineIndex(const IndexExpr& index);
  Statement& last() { return entries_.back().statement; }
  /// Adds a statement at the depth of the last.
  void addBeside(Statement statement, Step step);
  Dependencies laneLoop() const;
  void roundInPairs(int variable);
  void addBarriers();
  void orderForGpu();
  void orderForCpu();

  // pass_memory.cpp
  int load(int id, const std::string& name);
  int globalLoad(const Operation& load, ThreadLayout& layout, const std::string& name);
  Step stepOf(const Operation& load, const Operation& mapped, const ThreadLayout& layout) const;
  int loadCover(Operation load, const CoveredLoad& covered, const Atom* lane, Step step,
                const std::string& name);
  int uncover(int cover, llvm::ArrayRef<int> places, const Atom* lane, Step step,
              const std::string& name);
  int zeroWhereMasked(int value, const Operation& load, ThreadLayout& layout,
                      const std::string& name);
  void prefetch(Operation load, const ThreadLayout& layout);
  int stagedLoad(const Operation& load, const std::string& name);
  /// Whether the access passes through a shared tile.
  bool isTiled(int access) const;
  void markTransposed(int access);
  int access(Operation operation, const ThreadLayout& layout, Step step,
             const std::string& name = "");
  Operation globalAccess(const Operation& operation, ThreadLayout& layout);
  Operation tileAccess(const Operation& operation, Operation::Kind kind, int tile,
                       const ThreadLayout& layout);
  int addTile(const Operation& operation);
  ThreadLayout widestCopy(const Operation& operation);

  // pass_records.cpp
  std::optional<int> loadField(int id, const std::string& name);
  /// Returns false if the store must be made on its own.
  bool storeField(int id);
  /// The record of an access, unless it has none or one of its fields is staged.
  const Record* directRecordOf(int access) const;

  // pass_rows.cpp
  void addUpdate(Statement statement, Phase phase = Phase::First);
  int scan(const Operation& scan, const std::string& name);
  int sort(const Operation& sort, const std::string& name);

  Lowering& lowering_;
  Kernel& kernel_;
  std::vector<Entry> entries_;
  /// The depth of each variable that this pass defines.
  llvm::DenseMap<int, int> depths_;
  /// The variable of each cover that this pass has loaded for a record.
  llvm::SmallDenseMap<const Record*, int> record_covers_;
};

/// The depth of stores and updates.
constexpr int after_all_loads = 1 << 30;

}  // namespace fusewright
