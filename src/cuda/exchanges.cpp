// Inside the serial loop the shared memory is double-buffered: even and odd steps use different
// slots. One barrier for each step is then enough, since no warp can be two steps ahead of another.
#include "cuda/exchanges.h"

namespace fusewright {

using Kind = Statement::Kind;

std::string Exchanges::rowType(int state) const {
  const auto number = llvm::find(rows_, kernel_.variables[state].row) - rows_.begin();
  return number == 0 ? "Row" : fmt::format("Row{}", number);
}

void Exchanges::declare() {
  for (const Statement& statement : kernel_.statements) {
    if (statement.kind < Kind::ReduceLanes || statement.kind > Kind::CollectScan) continue;
    const ReductionThreads& row = kernel_.variables[statement.result].row;
    if (!llvm::is_contained(rows_, row)) {
      rows_.push_back(row);
      const std::string threads = fmt::format("{}, {}, {}", row.threads, row.stride, row.count);
      const char* order = row.in_pairs ? ", Merging::InPairs" : "";
      if (row.cluster > 1)
        out_.line("using {} = ClusterRows<{}, {}{}>;", rowType(statement.result), threads,
                  row.cluster, order);
      else
        out_.line("using {} = RowThreads<{}{}>;", rowType(statement.result), threads, order);
    }
    declareMemory(statement);
  }
  if (llvm::any_of(rows_, [](const ReductionThreads& row) { return row.cluster > 1; }))
    out_.line("joinCluster();");
}

void Exchanges::declareMemory(const Statement& statement) {
  const std::string& name = out_.variableName(statement.result);
  const std::string type = typeName(kernel_.variables[statement.result]);
  const std::string row = rowType(statement.result);
  const int turns = (statement.loops & kernel_.serial) != 0 ? 2 : 1;
  const std::string extents =
      fmt::format("[{}]{}", turns, out_.extents(statement.loops & ~kernel_.serial));
  if (statement.kind == Kind::Publish || statement.kind == Kind::PublishScan)
    out_.line("__shared__ {} {}_slots{}[{}::slots];", type, name, extents, row);
  if (statement.kind != Kind::Send) return;
  out_.line("__shared__ {}::Inbox<{}> {}_inbox{};", row, type, name, extents);
  out_.line("__shared__ Mailbox {}_mailbox[{}];", name, turns);
  out_.line("if (thread < {}) {}_mailbox[thread].open();", turns, name);
}

void Exchanges::emit(const Statement& statement, const std::string& state,
                     const std::string& operands, const std::string& turn) {
  const bool repeats = (statement.loops & kernel_.serial) != 0;
  const auto memory = [&](const char* role) {
    return fmt::format("{}_{}[{}]", out_.variableName(statement.result), role,
                       repeats ? turn + " & 1" : "0");
  };
  const std::string subscripts = out_.subscripts(statement.loops & ~kernel_.serial);
  const std::string slots = memory("slots") + subscripts;
  const std::string inbox = memory("inbox") + subscripts;
  const std::string row = rowType(statement.result);
  switch (statement.kind) {
    case Kind::ReduceLanes: return out_.line("{}::reduceLanes({});", row, state);
    case Kind::Publish: return out_.line("{}::publish({}, {});", row, state, slots);
    case Kind::Collect: return out_.line("{}::collect({}, {});", row, state, slots);
    case Kind::Send:
      return out_.line("{}::send({}, {}, {});", row, state, inbox, memory("mailbox"));
    case Kind::Await:
      return out_.line("{}.await(sizeof({}), {});", memory("mailbox"), memory("inbox"),
                       repeats ? turn + " / 2" : "0");
    case Kind::Receive: return out_.line("{}::receive({}, {});", row, state, inbox);
    case Kind::ScanInWarp: return out_.line("{}::scanInWarp({}, {});", row, state, operands);
    case Kind::PublishScan: return out_.line("{}::publishScan({}, {});", row, state, slots);
    case Kind::CollectScan:
      return out_.line("{}::collectScan({}, {}, {});", row, state, operands, slots);
    default: FW_BUG("a statement is in no nest");
  }
}

}  // namespace fusewright
