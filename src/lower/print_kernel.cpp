#include "lower/print_kernel.h"

#include <fmt/ranges.h>

#include "indexing/print_space.h"
#include "lower/tile_program.h"
#include "support/error.h"

namespace fusewright {
namespace {

class KernelPrinter {
 public:
  explicit KernelPrinter(const Kernel& kernel) : kernel_(kernel), out_(kernel.buffers) {}

  std::string run() && {
    printLaunch();
    if (kernel_.tile_program) {
      printPieces(*kernel_.tile_program);
    } else if (kernel_.matmul_program) {
      out_.line(1, "epilogue, where each block is a tile");
      printStatements(kernel_.statements, 2);
    } else {
      printStatements(kernel_.statements, 1);
    }
    return out_.text();
  }

  std::string statementText(const Statement& statement) {
    std::string text = actionText(statement);
    if (defines(statement)) {
      const DType dtype = kernel_.variables[statement.result].dtype;
      text = fmt::format("%{} = {} : {}", statement.result, text, dtypeName(dtype));
    }
    if (statement.width > 1) text += fmt::format(", {} lanes at once", statement.width);
    if (statement.across != 0 && statement.kind != Action::Sort) text += ", transposed";
    if (!statement.branch.always()) text += ", only" + out_.guard(statement.branch);
    return text;
  }

 private:
  using Action = Statement::Kind;

  void printLaunch() {
    std::string launch = fmt::format("block < {}", quantityText(kernel_.blocks));
    if (!kernel_.isForCpu()) launch += fmt::format(", thread < {}", kernel_.threads);
    if (kernel_.cluster > 1) launch += fmt::format(", clusters of {}", kernel_.cluster);
    out_.line(1, fmt::format("launch {}, {}-bit indices", launch, kernel_.index_bits));
    for (const auto& [number, buffer] : llvm::enumerate(kernel_.buffers)) {
      if (!buffer.shared) continue;
      out_.line(1, fmt::format("shared {} : {}[{}]", out_.bufferName(static_cast<int>(number)),
                               dtypeName(buffer.dtype),
                               buffer.dynamic ? "dynamic" : std::to_string(buffer.elements)));
    }
  }

  void printPieces(const TileProgram& program) {
    for (const auto& [name, piece] : program.namedPieces()) {
      std::vector<std::string> parts;
      for (const auto& [number, variable] : llvm::enumerate(piece->scores)) {
        if (variable >= 0) parts.push_back(fmt::format("%{} = product {}", variable, number));
      }
      for (const auto& [number, variable] : llvm::enumerate(piece->parts)) {
        if (variable >= 0) parts.push_back(fmt::format("%{} = part {}", variable, number));
      }
      const std::string given = parts.empty() ? "" : fmt::format(" ({})", fmt::join(parts, ", "));
      out_.line(1, fmt::format("piece {}{}", name, given));
      printStatements(piece->statements(kernel_), 2);
      if (piece->result >= 0) out_.line(2, fmt::format("return %{}", piece->result));
    }
  }

  void printStatements(llvm::ArrayRef<Statement> statements, int depth) {
    Dependencies open_loops = 0;
    for (const Statement& statement : statements) {
      const Dependencies loops = statement.loops & ~kernel_.serial;
      if (loops != 0 && loops != open_loops) out_.line(depth, "for " + loopsText(loops));
      open_loops = loops;
      if (statement.kind == Action::EndLoop) {
        --depth;
        continue;
      }
      out_.line(loops != 0 ? depth + 1 : depth, statementText(statement));
      if (statement.kind == Action::BeginLoop || statement.kind == Action::BeginLoopBackwards)
        ++depth;
    }
  }

  /// Such as "u < 4, lane < 8".
  std::string loopsText(Dependencies loops) const {
    std::vector<std::string> ranges;
    for (const Loop& loop : kernel_.loops) {
      if ((loop.variable->dependencies & loops) != 0)
        ranges.push_back(fmt::format("{} < {}", loop.variable->name, quantityText(loop.count)));
    }
    return fmt::format("{}", fmt::join(ranges, ", "));
  }

  std::string actionText(const Statement& statement) {
    const Operation& operation = statement.operation;
    const auto on_memory = [&](std::string_view verb) {
      const std::string address = out_.address(operation);
      return fmt::format("{} {}{}", verb, address, out_.guard(operation.mask));
    };
    const auto on_operands = [&](std::string_view verb) {
      return fmt::format("{}({}){}", verb, OperationPrinter::operands(operation),
                         out_.guard(operation.mask));
    };
    const auto on_result = [&](std::string_view verb) {
      return fmt::format("%{}.{}", statement.result, on_operands(verb));
    };
    switch (statement.kind) {
      case Action::Compute:
      case Action::StoreRecords: return out_.operation(operation);
      case Action::Advance: return on_operands("advance");
      case Action::LoadCover: return on_memory("load_cover");
      case Action::Uncover:
        return fmt::format("{} at [{}]", on_operands("uncover"), fmt::join(statement.places, ", "));
      case Action::Locate: return on_memory("locate");
      case Action::LoadLocated: return on_operands("load_located");
      case Action::Start:
        return fmt::format("start {}",
                           combinerName(kernel_.variables[statement.result].combiner.value()));
      case Action::Survey: return on_result("survey");
      case Action::Center: return on_result("center");
      case Action::Accumulate: return on_result("accumulate");
      case Action::Merge: return on_result("merge");
      case Action::ReduceLanes: return on_result("reduce_in_warp");
      case Action::Publish: return on_result("publish");
      case Action::Collect: return on_result("collect");
      case Action::Send: return on_result("send");
      case Action::Await: return on_result("await");
      case Action::Receive: return on_result("receive");
      case Action::ScanInWarp: return on_result("scan_in_warp");
      case Action::PublishScan: return on_result("publish_scan");
      case Action::CollectScan: return on_result("collect_scan");
      case Action::MendCover: return on_memory(fmt::format("%{}.mend", statement.result));
      case Action::Repack: return on_result("repack");
      case Action::Sort: return fmt::format("%{}.sort(first {})", statement.result, operation.kept);
      case Action::Prefetch: return on_memory("prefetch");
      case Action::Barrier: return "barrier";
      case Action::AwaitCluster: return "await_cluster";
      case Action::AwaitTile: return "await_tile";
      case Action::BeginLoop: return "loop " + loopsText(kernel_.serial);
      case Action::BeginLoopBackwards: return "loop backwards " + loopsText(kernel_.serial);
      case Action::EndLoop: return "end of the loop";
    }
    FW_BUG("unknown kind of statement");
  }

  const Kernel& kernel_;
  OperationPrinter out_;
};

}  // namespace

std::string printKernel(const Kernel& kernel) {
  return KernelPrinter(kernel).run();
}

std::string printStatement(const Kernel& kernel, const Statement& statement) {
  return KernelPrinter(kernel).statementText(statement);
}

}  // namespace fusewright
