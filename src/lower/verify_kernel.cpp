#include "lower/verify_kernel.h"

#include <bit>

#include "llvm/ADT/DenseSet.h"
#include "lower/matmul_program.h"
#include "lower/print_kernel.h"
#include "support/error.h"

namespace fusewright {
namespace {

class KernelVerifier {
 public:
  explicit KernelVerifier(const Kernel& kernel)
      : kernel_(kernel),
        has_main_loop_(kernel.tile_program != nullptr),
        variables_(kernel.variables.size()) {}

  void run() {
    // These come first, since the other checks and the printer rely on them.
    forEachStatement(&KernelVerifier::checkReferences);
    forEachStatement(&KernelVerifier::noteDefinition);
    forEachStatement(&KernelVerifier::checkDataFlow);
    forEachStatement(&KernelVerifier::checkTypes);
    forEachStatement(&KernelVerifier::checkParameters);
    if (has_main_loop_) return;
    forEachStatement(&KernelVerifier::checkUnrolledLoops);
    forEachStatement(&KernelVerifier::checkSerialLoop);
    FW_INVARIANT(!loop_start_, "kernel {} never ends its serial loop", kernel_.name);
    forEachStatement(&KernelVerifier::checkBarriers);
  }

 private:
  using Action = Statement::Kind;

  /// How far a reduction's state has come on its way to other threads.
  enum class Exchange : uint8_t { None, Published, Sent, Arrived };

  struct VariableFacts {
    /// The statement that defines it. Empty if there is none, as when a main loop sets it.
    std::optional<size_t> definition;
    bool is_out_of_scope = false;
    Exchange exchange = Exchange::None;
    /// How many barriers came before it was published.
    int published_at = 0;
  };

  void forEachStatement(void (KernelVerifier::*check)(const Statement&)) {
    for (position_ = 0; position_ < kernel_.statements.size(); ++position_)
      (this->*check)(kernel_.statements[position_]);
  }

  void require(bool condition, const char* fault) const {
    FW_INVARIANT(condition, "statement {} of kernel {} {}: {}", position_, kernel_.name, fault,
                 printStatement(kernel_, kernel_.statements[position_]));
  }

  /// Whether the statement's result is a reduction's state.
  static bool actsOnState(const Statement& statement) {
    return statement.kind >= Action::Start && statement.kind <= Action::CollectScan;
  }

  static bool touchesMemory(const Statement& statement) {
    return statement.operation.isAccess() ||
           llvm::is_contained({Action::LoadCover, Action::MendCover, Action::Prefetch},
                              statement.kind);
  }

  /// The variables that the statement reads or updates.
  static llvm::SmallVector<int, 4> usesOf(const Statement& statement) {
    llvm::SmallVector<int, 4> uses = inputsOf(statement.operation);
    if (statement.result >= 0 && !defines(statement)) uses.push_back(statement.result);
    return uses;
  }

  void checkReferences(const Statement& statement) {
    const auto expect = [&](bool condition, const char* what) {
      FW_INVARIANT(condition, "statement {} of kernel {} names no {}", position_, kernel_.name,
                   what);
    };
    const auto is_variable = [&](int id) { return id >= 0 && id < std::ssize(variables_); };
    expect(llvm::all_of(inputsOf(statement.operation), is_variable), "variable as an operand");
    const bool has_result =
        statement.kind < Action::Prefetch && !does(statement, Operation::Kind::Store);
    expect(has_result ? is_variable(statement.result) : statement.result < 0, "fitting result");
    if (actsOnState(statement))
      expect(kernel_.variables[statement.result].combiner.has_value(), "reduction's state");
    const int buffer = statement.operation.buffer;
    if (touchesMemory(statement))
      expect(buffer >= 0 && buffer < std::ssize(kernel_.buffers), "buffer");
    expect(std::bit_width(statement.loops) <= kernel_.loops.size(), "loop");
  }

  void noteDefinition(const Statement& statement) {
    if (!defines(statement)) return;
    std::optional<size_t>& definition = variables_[statement.result].definition;
    require(!definition, "defines a variable again");
    definition = position_;
  }

  void checkDataFlow(const Statement& statement) {
    for (const int variable : usesOf(statement)) {
      const std::optional<size_t> definition = variables_[variable].definition;
      require(definition ? *definition < position_ : has_main_loop_,
              "uses a variable that is not defined yet");
    }
  }

  void checkTypes(const Statement& statement) {
    const Operation& operation = statement.operation;
    const auto operand = [&](size_t number) -> const Variable& {
      require(number < operation.operands.size(), "lacks an operand");
      return kernel_.variables[operation.operands[number]];
    };
    require(std::has_single_bit(static_cast<unsigned>(statement.width)),
            "has a width that is no power of two");
    if (statement.kind == Action::Uncover)
      require(operand(0).cover.has_value(), "uncovers a variable that is no cover");
    if (statement.kind == Action::Advance)
      require(operand(0).combiner.has_value(), "advances a variable that is no state");
    if (statement.kind != Action::Compute) return;

    require(!operation.isCollective(), "has a reduction or a scan that was not lowered");
    if (operation.isAccess())
      require(operation.dtype == kernel_.buffers[operation.buffer].dtype,
              "has another dtype than its buffer");
    const bool is_store = operation.kind == Operation::Kind::Store;
    const Variable& value = is_store ? operand(0) : kernel_.variables[statement.result];
    require(value.dtype == operation.dtype, "has another dtype than its value");
    if (operation.kind == Operation::Kind::Elementwise)
      require(std::ssize(operation.operands) == infoOf(operation.op).arity,
              "has the wrong number of operands");
    if (operation.kind == Operation::Kind::Part)
      require(operand(0).combiner && operation.part < partCount(*operand(0).combiner),
              "takes a part that its operand lacks");
  }

  void checkParameters(const Statement& statement) {
    const Operation& operation = statement.operation;
    if (!touchesMemory(statement) || kernel_.buffers[operation.buffer].shared) return;
    const auto pointer = llvm::find_if(kernel_.parameters, [&](const Parameter& parameter) {
      return parameter.kind == Parameter::Kind::Pointer && parameter.number == operation.buffer;
    });
    require(pointer != kernel_.parameters.end(), "accesses a buffer that is no parameter");
    if (operation.kind == Operation::Kind::Store)
      require(pointer->written, "stores through a read-only pointer");
  }

  void checkUnrolledLoops(const Statement& statement) {
    Dependencies needed = 0;
    forEachIndex(statement, [&](const IndexExpr& expr) { needed |= expr.dependencies(); });
    for (const int input : inputsOf(statement.operation)) needed |= kernel_.variables[input].loops;
    // One Await waits for all the elements of its state.
    if (statement.result >= 0 && statement.kind != Action::Await)
      needed |= kernel_.variables[statement.result].loops;
    require((needed & ~kernel_.serial & ~statement.loops) == 0,
            "is outside a loop that it varies with");
    if (statement.width > 1)
      require((statement.loops & kernel_.lanes) != 0, "is wide, but has no loop over lanes");
  }

  void checkSerialLoop(const Statement& statement) {
    if (statement.kind == Action::BeginLoop || statement.kind == Action::BeginLoopBackwards) {
      require(kernel_.serial != 0, "begins a serial loop that the kernel lacks");
      require(!loop_start_, "begins a serial loop inside another");
      loop_start_ = position_;
    } else if (statement.kind == Action::EndLoop) {
      require(loop_start_.has_value(), "ends no loop");
      for (size_t inside = loop_start_.value(); inside < position_; ++inside) {
        const Statement& earlier = kernel_.statements[inside];
        if (defines(earlier)) variables_[earlier.result].is_out_of_scope = true;
      }
      loop_start_.reset();
    }
    if (!loop_start_)
      require((statement.loops & kernel_.serial) == 0, "varies with the serial loop outside it");
    for (const int variable : usesOf(statement))
      require(!variables_[variable].is_out_of_scope, "uses a variable of a loop that has ended");
  }

  void checkBarriers(const Statement& statement) {
    if (statement.kind == Action::Barrier) {
      ++barriers_;
      unsynchronized_tiles_.clear();
    }
    if (statement.kind == Action::AwaitTile) has_tile_ = true;
    if (actsOnState(statement)) checkExchange(statement.kind, variables_[statement.result]);

    const Operation& operation = statement.operation;
    if (kernel_.matmul_program && needsTile(kernel_, statement, kernel_.matmul_program->matmul))
      require(has_tile_, "uses shared memory without awaiting the product's tile");
    if (!operation.isAccess()) return;
    // In dynamic shared memory, a thread reads only what it has written itself.
    const Buffer& buffer = kernel_.buffers[operation.buffer];
    if (!buffer.shared || buffer.dynamic) return;
    if (operation.kind == Operation::Kind::Store)
      unsynchronized_tiles_.insert(operation.buffer);
    else
      require(!unsynchronized_tiles_.contains(operation.buffer),
              "reads a shared tile with no barrier since it was written");
  }

  void checkExchange(Action action, VariableFacts& state) const {
    switch (action) {
      case Action::Publish:
      case Action::PublishScan:
        state.exchange = Exchange::Published;
        state.published_at = barriers_;
        break;
      case Action::Collect:
      case Action::CollectScan:
        require(state.exchange == Exchange::Published, "collects a state that was not published");
        require(barriers_ > state.published_at, "collects with no barrier since it was published");
        break;
      case Action::Send: state.exchange = Exchange::Sent; break;
      case Action::Await:
        require(state.exchange == Exchange::Sent, "awaits a state that was not sent");
        state.exchange = Exchange::Arrived;
        break;
      case Action::Receive:
        require(state.exchange == Exchange::Arrived, "receives a state without awaiting it");
        break;
      default: break;
    }
  }

  const Kernel& kernel_;
  bool has_main_loop_;
  std::vector<VariableFacts> variables_;
  /// The statement that is being checked.
  size_t position_ = 0;
  /// The statement that began the serial loop, while that is open.
  std::optional<size_t> loop_start_;
  int barriers_ = 0;
  bool has_tile_ = false;
  /// The shared buffers that have been written since the last barrier.
  llvm::SmallDenseSet<int, 4> unsynchronized_tiles_;
};

}  // namespace

void verify(const Kernel& kernel) {
  KernelVerifier(kernel).run();
}

}  // namespace fusewright
