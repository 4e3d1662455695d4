// Neighbouring statements that run in the same loops share a nest. A value that only its own nest
// uses is a scalar, and any other is an array that the unrolled loops index.
#include "cuda/emit_body.h"

#include <bit>

#include "cuda/source_writer.h"
#include "llvm/ADT/StringExtras.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

using Kind = Statement::Kind;
using Does = Operation::Kind;
using Nest = llvm::ArrayRef<Statement>;

constexpr Dependencies all_loops = ~Dependencies{0};
// Longer expressions get a line of their own.
constexpr size_t max_inlined_length = 48;

bool does(const Statement& statement, Does what) {
  return statement.kind == Kind::Compute && statement.operation.kind == what;
}

bool isWide(const Statement& statement) {
  return statement.width > 1;
}

/// The mask of an update to a state, which its whole nest shares.
Predicate guardOf(const Statement& statement) {
  return statement.kind == Kind::Compute ? Predicate() : statement.operation.mask;
}

class Emitter {
 public:
  Emitter(const Kernel& kernel, bool anonymous)
      : kernel_(kernel),
        anonymous_(anonymous),
        out_(kernel, anonymous),
        uses_(kernel.variables.size()),
        inlined_(kernel.variables.size()) {}

  KernelBody run() {
    const std::vector<Nest> nests = findNests();
    countUses(nests);
    emitPrologue();
    for (const Nest nest : nests) emitNest(nest);
    KernelBody body{.code = out_.text()};
    for (const Parameter& parameter : kernel_.parameters)
      body.parameters.push_back(
          {parameterType(parameter), out_.parameterName(parameter.kind, parameter.number)});
    return body;
  }

 private:
  struct Uses {
    int count = 0;
    bool leaves_nest = false;
  };

  Dependencies unrolled(const Statement& statement) const {
    return statement.loops & ~kernel_.serial;
  }

  bool continuesNest(const Statement& last, const Statement& next) const {
    if (unrolled(last) != unrolled(next) || isWide(last) || isWide(next)) return false;
    if (last.kind >= Kind::Barrier || next.kind >= Kind::Barrier) return false;
    if (guardOf(last) != guardOf(next)) return false;
    // A store in the nest of a load would keep the later loads from starting early.
    return does(last, Does::Load) == does(next, Does::Load);
  }

  std::vector<Nest> findNests() const {
    std::vector<Nest> nests;
    for (const Statement& statement : kernel_.statements) {
      if (!nests.empty() && continuesNest(nests.back().back(), statement))
        nests.back() = Nest(nests.back().data(), nests.back().size() + 1);
      else
        nests.emplace_back(statement);
    }
    return nests;
  }

  void countUses(llvm::ArrayRef<Nest> nests) {
    std::vector<const Statement*> homes(kernel_.variables.size());
    for (const Nest nest : nests) {
      for (const Statement& statement : nest) {
        for (const int input : inputsOf(statement.operation)) {
          ++uses_[input].count;
          uses_[input].leaves_nest |= homes[input] != nest.data();
        }
        if (statement.result < 0) continue;
        homes[statement.result] = nest.data();
        uses_[statement.result].leaves_nest |= statement.kind != Kind::Compute || isWide(statement);
      }
    }
  }

  std::string parameterType(const Parameter& parameter) const {
    const std::string_view index = kernel_.index_bits == 32 ? "i32" : "i64";
    switch (parameter.kind) {
      case Parameter::Kind::Pointer:
        return fmt::format("{}{}*", parameter.written ? "" : "const ", dtypeName(parameter.dtype));
      case Parameter::Kind::HostValue: return std::string(dtypeName(parameter.dtype));
      case Parameter::Kind::Size: return std::string(index);
      case Parameter::Kind::Divisor: return fmt::format("Divisor<{}>", index);
      case Parameter::Kind::Random: return "RandomSource";
      case Parameter::Kind::ErrorFlag: return "i32*";
    }
    FW_BUG("unknown kind of parameter");
  }

  void emitPrologue() {
    out_.line("using Index = i{};", kernel_.index_bits);
    if (const ReductionThreads& row = kernel_.row_threads; kernel_.hasRows())
      out_.line("using Row = RowThreads<{}, {}, {}>;", row.threads, row.stride, row.count);
    for (const auto& [number, buffer] : llvm::enumerate(kernel_.buffers)) {
      if (!buffer.shared) continue;
      out_.line("alignas({}) __shared__ {} {}[{}];", buffer.alignment, dtypeName(buffer.dtype),
                out_.bufferName(static_cast<int>(number)), buffer.elements);
    }
    for (const Statement& statement : kernel_.statements) {
      if (statement.kind != Kind::Publish && statement.kind != Kind::PublishScan) continue;
      out_.line("__shared__ {} {}_slots{}[Row::slots];",
                typeName(kernel_.variables[statement.result]), out_.variableName(statement.result),
                out_.extents(unrolled(statement)));
    }
    if (kernel_.blocks > 1) out_.line("const Index block = block_number;");
    out_.line("const Index thread = threadOf({});", kernel_.threads);
    for (const Statement& statement : kernel_.statements)
      forEachIndex(statement, [&](const IndexExpr& expr) { out_.declareDivisions(expr, 0); });
    out_.blankLine();
  }

  std::string loopHead(Dependencies loops) {
    std::vector<std::string> heads;
    for (const Loop& loop : kernel_.loops) {
      if ((loop.variable->dependencies & loops) == 0) continue;
      heads.push_back(fmt::format("{0}for (Index {1} = 0; {1} < {2}; ++{1})",
                                  loops == kernel_.serial ? "" : "UNROLL ", loop.variable->name,
                                  out_.index(loop.count).text));
    }
    return llvm::join(heads, " ");
  }

  void inLoops(Dependencies loops, llvm::function_ref<void()> body) {
    if (loops != 0) out_.open(loopHead(loops));
    body();
    if (loops != 0) out_.close();
  }

  void emitNest(Nest nest) {
    const Statement& first = nest.front();
    if (first.kind == Kind::Barrier) return out_.line("barrier();");
    if (first.kind == Kind::BeginLoop) return out_.open(loopHead(kernel_.serial));
    if (first.kind == Kind::EndLoop) return out_.close();

    const Dependencies loops = unrolled(first);
    for (const Statement& statement : nest) {
      const bool defines = statement.result >= 0 && statement.kind <= Kind::Start;
      if (!defines || loops == 0 || !uses_[statement.result].leaves_nest) continue;
      out_.setDimensions(statement.result, loops);
      out_.line("{} {}{};", typeName(kernel_.variables[statement.result]),
                out_.variableName(statement.result), out_.extents(loops));
    }
    if (isWide(first)) return emitWideAccess(first);
    // One branch around a whole vector takes far fewer registers than one for each lane.
    const Predicate guard = guardOf(first);
    inLoops(loops & guard.dependencies(), [&] {
      if (!guard.always()) out_.open("if (" + out_.condition(guard) + ")");
      inLoops(loops & ~guard.dependencies(), [&] {
        for (const Statement& statement : nest) emitStatement(statement);
      });
      if (!guard.always()) out_.close();
    });
  }

  Expression read(int variable) const {
    return inlined_[variable] ? *inlined_[variable] : Expression{out_.element(variable, all_loops)};
  }

  llvm::SmallVector<Expression, 3> operandsOf(const Operation& operation) const {
    return llvm::to_vector<3>(
        llvm::map_range(operation.operands, [&](int operand) { return read(operand); }));
  }

  void define(const Statement& statement, const Expression& value) {
    const int id = statement.result;
    const Variable& variable = kernel_.variables[id];
    const bool is_atom = does(statement, Does::Constant) || does(statement, Does::HostValue);
    const bool is_step = (does(statement, Does::Elementwise) || does(statement, Does::Index)) &&
                         uses_[id].count == 1 && !uses_[id].leaves_nest;
    // The fingerprint must not depend on names, or on their lengths.
    if (is_atom || (is_step && !anonymous_ && variable.name.empty() &&
                    value.text.size() <= max_inlined_length))
      inlined_[id] = value;
    else if (out_.dimensionsOf(id) != 0)
      out_.line("{} = {};", out_.element(id, all_loops), value.text);
    else
      out_.line("{}{} {} = {};", variable.combiner ? "" : "const ", typeName(variable),
                out_.variableName(id), value.text);
  }

  void lineIf(const Predicate& mask, const std::string& code) {
    const std::string condition = mask.always() ? "" : "if (" + out_.condition(mask) + ") ";
    out_.line("{}{};", condition, code);
  }

  std::string memoryAt(const Operation& access) {
    return fmt::format("{}[{}]", out_.bufferName(access.buffer), out_.index(access.index).text);
  }

  Expression valueOf(const Operation& operation) {
    const std::string_view type = dtypeName(operation.dtype);
    const auto operands = operandsOf(operation);
    switch (operation.kind) {
      case Does::Constant: return literal(operation.value, operation.dtype);
      case Does::HostValue: return {out_.parameterName(Parameter::Kind::HostValue, operation.node)};
      case Does::Index: return {fmt::format("{}({})", type, out_.index(operation.index).text)};
      case Does::Random:
        return {fmt::format("randomBits<{}>(philox, {}, {}, {})", type, operation.stream,
                            operands[0].text, operands[1].text)};
      case Does::Elementwise:
        return elementwise(operation, kernel_.variables[operation.operands[0]].dtype, operands);
      case Does::Select:
        return {fmt::format("{} ? {} : {}", out_.condition(operation.mask), operands[0].asOperand(),
                            operands[1].asOperand()),
                true};
      case Does::CheckIndex: {
        const std::string extent = out_.index(operation.index).text;
        return {fmt::format("checkIndex<Index>({}, {}, {}, error_flag, {})", operands[0].text,
                            extent, out_.condition(operation.mask), operation.node + 1)};
      }
      case Does::Load: {
        const std::string loaded = memoryAt(operation);
        if (operation.mask.always()) return {loaded};
        return {fmt::format("{} ? {} : {}()", out_.condition(operation.mask), loaded, type), true};
      }
      case Does::Part: {
        const Combiner combiner = kernel_.variables[operation.operands[0]].combiner.value();
        return {fmt::format("{}.{}", operands[0].text, partName(combiner, operation.part))};
      }
      default: FW_BUG("an operation has no value");
    }
  }

  void emitStatement(const Statement& statement) {
    const Operation& operation = statement.operation;
    if (does(statement, Does::Store))
      return lineIf(operation.mask, memoryAt(operation) + " = " + read(operation.operands[0]).text);
    if (statement.kind == Kind::Compute) return define(statement, valueOf(operation));

    const int id = statement.result;
    const std::string state = read(id).text;
    const std::string slots =
        out_.variableName(id) + "_slots" + out_.subscripts(unrolled(statement));
    const std::string operands = llvm::join(
        llvm::map_range(operandsOf(operation), [](const Expression& e) { return e.text; }), ", ");
    switch (statement.kind) {
      case Kind::Advance: return define(statement, {"advance(" + operands + ")"});
      case Kind::Start:
        return define(statement, {typeName(kernel_.variables[id]) + "::identity()"});
      case Kind::Survey: return out_.line("{}.survey({});", state, operands);
      case Kind::Center: return out_.line("{}.center();", state);
      case Kind::Accumulate: return out_.line("{}.add({});", state, operands);
      case Kind::Merge: return out_.line("{}.merge({{{}}});", state, operands);
      case Kind::ReduceLanes: return out_.line("Row::reduceLanes({});", state);
      case Kind::Publish: return out_.line("Row::publish({}, {});", state, slots);
      case Kind::Collect: return out_.line("Row::collect({}, {});", state, slots);
      case Kind::ScanInWarp: return out_.line("Row::scanInWarp({}, {});", state, operands);
      case Kind::PublishScan: return out_.line("Row::publishScan({}, {});", state, slots);
      case Kind::CollectScan:
        return out_.line("Row::collectScan({}, {}, {});", state, operands, slots);
      default: FW_BUG("a statement is in no nest");
    }
  }

  /// The access takes the place of the loop over lanes, which is the last.
  void emitWideAccess(const Statement& access) {
    const Loop& lane = kernel_.loops[std::bit_width(unrolled(access)) - 1];
    const Dependencies lane_bit = lane.variable->dependencies;
    inLoops(unrolled(access) & ~lane_bit, [&] {
      if (access.whole == access.operation.mask) return emitVector(access, lane, access.whole);
      // The vector that hangs over an edge goes element by element.
      out_.open("if (" + out_.condition(access.whole) + ")");
      emitVector(access, lane, {});
      out_.close();
      out_.open("else " + loopHead(lane_bit));
      emitStatement(access);
      out_.close();
    });
  }

  void emitVector(const Statement& access, const Loop& lane, const Predicate& mask) {
    const Operation& operation = access.operation;
    const Dependencies others = ~lane.variable->dependencies;
    const Expression offset = out_.index(operation.index - IndexExpr(*lane.variable));
    const std::string address = out_.bufferName(operation.buffer) + ", " + offset.text;
    if (operation.kind == Does::Load) {
      const std::string wanted = mask.always() ? "" : ", " + out_.condition(mask);
      return out_.line("load<{}>({}, {}{});", access.width, out_.element(access.result, others),
                       address, wanted);
    }
    const int value = operation.operands[0];
    if ((out_.dimensionsOf(value) & ~others) != 0)
      lineIf(mask,
             fmt::format("store<{}>({}, {})", access.width, address, out_.element(value, others)));
    else
      lineIf(mask, fmt::format("fill<{}, {}>({}, {})", access.width, lane.count.value, address,
                               read(value).text));
  }

  const Kernel& kernel_;
  bool anonymous_;
  SourceWriter out_;
  std::vector<Uses> uses_;
  /// The variables that are spelled out where they are used.
  std::vector<std::optional<Expression>> inlined_;
};

}  // namespace

KernelBody emitBody(const Kernel& kernel, bool anonymous) {
  return Emitter(kernel, anonymous).run();
}

}  // namespace fusewright
