#include "cuda/operand_loads.h"

#include <fmt/ranges.h>

#include <bit>

#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/SetVector.h"
#include "schedule/main_loops.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

/// The load that is all of the piece's work for a vector, if cp.async can take its place.
const Operation* wholeVectorLoad(const Kernel& kernel, const Piece& piece) {
  const TileProgram& program = *kernel.tile_program;
  if (piece.per_vector != 1) return nullptr;
  const Statement& load = piece.vectorStatements(kernel)[0];
  const bool is_whole = does(load, Operation::Kind::Load) &&
                        load.width == program.schedule.vector && load.whole == load.operation.mask;
  return is_whole && load.operation.dtype == program.operand_type ? &load.operation : nullptr;
}

class OperandWriter {
 public:
  OperandWriter(const Kernel& kernel, size_t number, SourceWriter& out,
                StatementSpelling statements)
      : kernel_(kernel),
        program_(*kernel.tile_program),
        number_(number),
        operand_(program_.operands[number]),
        for_row_(operand_.piece.rowStatements(kernel)),
        for_vector_(operand_.piece.vectorStatements(kernel)),
        type_(dtypeName(program_.operand_type)),
        out_(out),
        spelling_(statements) {}

  std::string run() {
    if (!operand_.tma) return writeByThreads();
    const std::string find = writeFind(*operand_.tma);
    if (!operand_.tma->is_paged) return fmt::format("ByTma{{{}}}", find);
    return fmt::format("ByPages{{{}, {}}}", find, writeByThreads());
  }

 private:
  /// Opens a lambda of a batch and a row of the tile, and returns its name.
  std::string openLambda(std::string_view stem, std::string_view more_parameters = "") {
    std::string name = fmt::format("{}Operand{}", stem, number_);
    out_.open(fmt::format("const auto {} = [&](Index batch, Index {}{})", name,
                          operand_.rows.variable->name, more_parameters));
    return name;
  }

  std::string writeFind(const BoxSource& source) {
    std::string name = openLambda("find");
    spelling_.write(for_row_, {});
    std::vector<std::string> coordinates;
    for (const IndexExpr& coordinate : source.coordinates)
      coordinates.push_back(fmt::format("i32({})", out_.index(coordinate).text));
    // If one block has all the rows of a batch, no other block reads the same tile.
    const bool is_read_once = program_.row.count.highest() <= program_.schedule.rows;
    out_.line("return TmaRows<{}, {}>{{&{}, {{{}}}}};", source.map.rows, is_read_once,
              out_.parameterName(Parameter::Kind::TensorMap, operand_.tensor_map),
              fmt::join(coordinates, ", "));
    out_.close(";");
    return name;
  }

  /// The row's statements are cut at its checked indices. `locate` computes those, and `load` gets
  /// them as an argument.
  std::string writeByThreads() {
    const llvm::BitVector needed = neededAfterIndices();
    std::vector<std::string> indices;
    std::vector<Statement> after_indices;
    for (const Statement& statement : for_row_) {
      if (!needed[statement.result]) continue;
      if (does(statement, Operation::Kind::CheckIndex))
        indices.push_back(out_.variableName(statement.result));
      else
        after_indices.push_back(statement);
    }
    const std::string indices_type = fmt::format("GatherIndices<Index, {}>", indices.size());

    const std::string locate = openLambda("locate");
    // A producer that converts would otherwise wait for memory many times in each tile.
    const bool prefetches = loadsByTma(program_.schedule.main_loop) && operand_.is_streamed &&
                            passesThroughRegisters(kernel_, operand_);
    if (!indices.empty() || prefetches) spelling_.write(for_row_, {});
    if (prefetches) writePrefetches();
    out_.line("return {}{{{{{}}}}};", indices_type, fmt::join(indices, ", "));
    out_.close(";");

    const std::string load = openLambda("load", fmt::format(", {} indices", indices_type));
    for (const auto& [place, index] : llvm::enumerate(indices))
      out_.line("const Index {} = indices.at[{}];", index, place);
    std::vector<int> used_later = inputsOf(for_vector_);
    used_later.push_back(operand_.piece.result);
    spelling_.write(after_indices, used_later);
    out_.open(fmt::format("return [=](Index {}, bool wanted, {}* to)",
                          operand_.vectors.variable->name, type_));
    writeVector();
    out_.close(";");
    out_.close(";");
    return fmt::format("ByThreads{{{}, {}}}", locate, load);
  }

  /// The variables that a vector is made from, if the row's checked indices are given.
  llvm::BitVector neededAfterIndices() const {
    llvm::BitVector needed(kernel_.variables.size());
    needed.set(operand_.piece.result);
    for (const int input : inputsOf(for_vector_)) needed.set(input);
    for (const Statement& statement : llvm::reverse(for_row_)) {
      if (!needed[statement.result] || does(statement, Operation::Kind::CheckIndex)) continue;
      for (const int input : inputsOf(statement.operation)) needed.set(input);
    }
    return needed;
  }

  /// Whether the loaded row is aligned to a line, if its buffer is.
  bool startsAtLine(const Operation& load, int line_bytes) const {
    Substitution first_element;
    first_element.set(*operand_.vectors.variable, 0);
    first_element.set(*kernel_.loops[std::countr_zero(kernel_.lanes)].variable, 0);
    const int line_elements = line_bytes / bytesOf(load.dtype);
    return alignmentOf(first_element(load.index), line_elements) == line_elements;
  }

  /// Asks L2 for each cache line that the row's vector loads will read.
  void writePrefetches() {
    constexpr int line_bytes = 128;
    const auto checks_index = [](const Statement& statement) {
      return does(statement, Operation::Kind::CheckIndex);
    };
    // The addresses would then depend on data that is not loaded yet.
    if (llvm::any_of(for_vector_, checks_index)) return;
    for (const Statement& statement : for_vector_) {
      if (!does(statement, Operation::Kind::Load) || statement.width == 1) continue;
      const Operation& load = statement.operation;
      const int64_t last = operand_.vectors.count.value - 1;
      const int64_t step = line_bytes / (program_.schedule.vector * bytesOf(load.dtype));
      // Unless the row starts where a line does, its last vector may lie in one more. Prefetches
      // are slow enough to avoid that one where it is not needed.
      const int64_t end = startsAtLine(load, line_bytes) ? last + 1 : last + step;
      out_.open(fmt::format("UNROLL for (Index start = 0; start < {}; start += {})", end, step));
      out_.line("const Index {} = minimum<Index>(start, {});", operand_.vectors.variable->name,
                last);
      out_.lineIf(statement.whole, fmt::format("prefetch(&{}[{}])", out_.bufferName(load.buffer),
                                               firstLaneOffset(load)));
      out_.close();
    }
  }

  void writeVector() {
    if (const Operation* load = wholeVectorLoad(kernel_, operand_.piece)) {
      const std::string offset = firstLaneOffset(*load);
      return out_.line("cpAsync(to, {}, {}, wanted && {});", out_.bufferName(load->buffer), offset,
                       out_.condition(load->mask));
    }
    // The zeros of pads and gathers join those of the rows that are not wanted, in one choice.
    int result = operand_.piece.result;
    Predicate is_read;
    while (const Operation* choice = choiceOf(result)) {
      if (!isZero(choice->operands[1])) break;
      is_read.require(choice->mask);
      result = choice->operands[0];
    }
    llvm::SetVector<int> leaves;
    collectLeaves(result, leaves);
    const std::vector<Statement> statements = statementsFor(leaves.getArrayRef());
    if (choiceOf(result) == nullptr && onlyConverts(statements, is_read)) {
      writeLoadOrZeros(statements.front());
      spelling_.write(llvm::ArrayRef(statements).drop_front(), leaves.getArrayRef());
      return out_.line("*reinterpret_cast<Packet<16>*>(to) = {};", writePacket(result));
    }
    spelling_.write(statements, leaves.getArrayRef());
    const std::string packet = writePacket(result);
    out_.line("*reinterpret_cast<Packet<16>*>(to) = choose(wanted && {}, {}, {{}});",
              out_.condition(is_read), packet);
  }

  /// Whether the statements load one vector under this mask, and then only cast it. A load that is
  /// skipped gives zeros, which casts keep, so no choice of zeros has to follow.
  bool onlyConverts(llvm::ArrayRef<Statement> statements, const Predicate& is_read) const {
    if (statements.empty() || !does(statements.front(), Operation::Kind::Load)) return false;
    const Statement& load = statements.front();
    const bool is_whole = load.width == program_.schedule.vector && load.whole == is_read &&
                          load.operation.mask == is_read;
    const auto is_cast = [](const Statement& statement) {
      return statement.operation.is(Op::Cast);
    };
    const auto has_zero = [](const Statement& statement) {
      return statement.operation.dtype != DType::F8E8M0;
    };
    return is_whole && llvm::all_of(statements.drop_front(), is_cast) &&
           llvm::all_of(statements, has_zero);
  }

  void writeLoadOrZeros(const Statement& statement) {
    const Operation& load = statement.operation;
    const std::string name = out_.variableName(statement.result);
    out_.setDimensions(statement.result, kernel_.lanes);
    out_.line("{} {}{};", dtypeName(load.dtype), name, out_.extents(kernel_.lanes));
    out_.line("load<{}>({}, {}, {}, wanted && {});", statement.width, name,
              out_.bufferName(load.buffer), firstLaneOffset(load), out_.condition(load.mask));
  }

  // The last steps of a vector work on pairs of lanes: the rounding from f32, and any choice
  // between whole vectors, as a cat makes. They form a tree, whose leaves the ordinary statements
  // compute.

  void collectLeaves(int variable, llvm::SetVector<int>& leaves) const {
    if (const Operation* choice = choiceOf(variable)) {
      for (const int operand : choice->operands) collectLeaves(operand, leaves);
    } else {
      leaves.insert(beforeRounding(variable));
    }
  }

  /// Returns an expression for the variable's lanes as one packet.
  std::string writePacket(int variable) {
    if (const Operation* choice = choiceOf(variable)) {
      const std::string first = writePacket(choice->operands[0]);
      const std::string second = writePacket(choice->operands[1]);
      return fmt::format("choose({}, {}, {})", out_.condition(choice->mask), first, second);
    }
    const int leaf = beforeRounding(variable);
    const std::string lanes = arrayOf(leaf);
    return isF32(leaf) ? fmt::format("narrowedPacketOf<{}>({})", type_, lanes)
                       : fmt::format("packetOf({})", lanes);
  }

  /// The name of an array with the variable's lanes. One that is the same for all lanes is
  /// repeated.
  std::string arrayOf(int variable) {
    if (out_.dimensionsOf(variable) != 0) return out_.variableName(variable);
    std::string name = fmt::format("repeated{}", repeated_arrays_++);
    out_.line("{} {}{};", dtypeName(kernel_.variables[variable].dtype), name,
              out_.extents(kernel_.lanes));
    out_.line("{} {}[lane] = {};", out_.loopHead(kernel_.lanes), name,
              spelling_.read(variable).text);
    return name;
  }

  /// Those of the vector's statements that the variables are made from.
  std::vector<Statement> statementsFor(llvm::ArrayRef<int> variables) const {
    llvm::BitVector needed(kernel_.variables.size());
    for (const int variable : variables) needed.set(variable);
    std::vector<Statement> statements;
    for (const Statement& statement : llvm::reverse(for_vector_)) {
      if (!needed[statement.result]) continue;
      for (const int input : inputsOf(statement.operation)) needed.set(input);
      statements.push_back(statement);
    }
    std::ranges::reverse(statements);
    return statements;
  }

  static const Operation* definitionOf(int variable, llvm::ArrayRef<Statement> statements) {
    const auto* found = llvm::find_if(
        statements, [&](const Statement& statement) { return statement.result == variable; });
    return found != statements.end() ? &found->operation : nullptr;
  }

  /// The variable's definition, if that chooses between two whole vectors.
  const Operation* choiceOf(int variable) const {
    const Operation* definition = definitionOf(variable, for_vector_);
    const bool chooses = definition != nullptr && definition->kind == Operation::Kind::Select &&
                         (definition->mask.dependencies() & kernel_.lanes) == 0;
    return chooses ? definition : nullptr;
  }

  int beforeRounding(int variable) const {
    const Operation* cast = definitionOf(variable, for_vector_);
    const bool rounds = cast != nullptr && cast->is(Op::Cast) && isF32(cast->operands[0]);
    return rounds ? cast->operands[0] : variable;
  }

  bool isZero(int variable) const {
    const Operation* constant = definitionOf(variable, for_row_);
    return constant != nullptr && constant->kind == Operation::Kind::Constant &&
           sameBits(constant->value, Scalar(0.0));
  }

  bool isF32(int variable) const { return kernel_.variables[variable].dtype == DType::F32; }

  std::string firstLaneOffset(const Operation& access) {
    const Atom& lane = *kernel_.loops[std::countr_zero(kernel_.lanes)].variable;
    return out_.index(access.index - IndexExpr(lane)).text;
  }

  const Kernel& kernel_;
  const TileProgram& program_;
  size_t number_;
  const OperandLoad& operand_;
  llvm::ArrayRef<Statement> for_row_;
  llvm::ArrayRef<Statement> for_vector_;
  std::string_view type_;
  SourceWriter& out_;
  StatementSpelling spelling_;
  int repeated_arrays_ = 0;
};

}  // namespace

std::string writeOperandLoad(const Kernel& kernel, size_t number, SourceWriter& out,
                             StatementSpelling statements) {
  return OperandWriter(kernel, number, out, statements).run();
}

bool passesThroughRegisters(const Kernel& kernel, const OperandLoad& operand) {
  return !operand.tma && wholeVectorLoad(kernel, operand.piece) == nullptr;
}

}  // namespace fusewright
