// A value that only its own nest uses is a scalar, and any other is an array that the unrolled
// loops index.
#include "cuda/emit_body.h"

#include <fmt/ranges.h>

#include <bit>

#include "cuda/exchanges.h"
#include "cuda/main_loops.h"
#include "cuda/matmul_call.h"
#include "cuda/nests.h"
#include "llvm/ADT/StringExtras.h"
#include "lower/matmul_program.h"
#include "lower/pair_arithmetic.h"
#include "lower/record_stores.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

using Kind = Statement::Kind;
using Does = Operation::Kind;

constexpr Dependencies all_loops = ~Dependencies{0};
// Longer expressions get a line of their own.
constexpr size_t max_inlined_length = 48;

class Emitter {
 public:
  Emitter(const Kernel& kernel, bool anonymous)
      : kernel_(kernel),
        anonymous_(anonymous),
        nesting_(kernel, {}, {}),
        out_(kernel, anonymous),
        exchanges_(kernel, out_),
        is_declared_(kernel.variables.size()),
        inlined_(kernel.variables.size()) {}

  KernelBody run() {
    out_.line("using Index = i{};", kernel_.index_bits);
    declareFaultReport();
    if (kernel_.tile_program) {
      const auto write = [&](llvm::ArrayRef<Statement> statements, llvm::ArrayRef<int> used_later) {
        emitStatements(statements, used_later);
      };
      emitTileProgram(kernel_, out_, {write, [&](int variable) { return read(variable); }});
    } else if (kernel_.matmul_program) {
      emitMatmulProgram(kernel_, out_, [&] { emitBlock(); });
    } else {
      emitBlock();
    }
    KernelBody body{.code = out_.text()};
    for (const Parameter& parameter : kernel_.parameters)
      body.parameters.push_back(
          {parameterType(parameter), out_.parameterName(parameter.kind, parameter.number)});
    return body;
  }

 private:
  std::string parameterType(const Parameter& parameter) const {
    const std::string_view index = kernel_.index_bits == 32 ? "i32" : "i64";
    switch (parameter.kind) {
      case Parameter::Kind::TensorMap: return "FW_IN_PLACE TensorMap";
      case Parameter::Kind::Pointer: {
        std::string element(dtypeName(parameter.dtype));
        if (kernel_.buffers[parameter.number.value].packed) element = "Packed<" + element + ">";
        return fmt::format("{}{}*", parameter.written ? "" : "const ", element);
      }
      case Parameter::Kind::HostValue: return std::string(dtypeName(parameter.dtype));
      case Parameter::Kind::Size: return std::string(index);
      case Parameter::Kind::Divisor: return fmt::format("Divisor<{}>", index);
      case Parameter::Kind::Random: return "RandomSource";
      case Parameter::Kind::ErrorFlag: return "i32*";
    }
    FW_BUG("unknown kind of parameter");
  }

  void declareFaultReport() {
    const auto& parameters = kernel_.parameters;
    if (std::ranges::count(parameters, Parameter::Kind::ErrorFlag, &Parameter::kind) == 0) return;
    const std::optional<MainLoop> main_loop = mainLoopOf(kernel_);
    const bool may_call = !main_loop || mayCallFunctions(*main_loop);
    out_.line("FaultReport<{}> fault_report(error_flag);", may_call);
    // It is used through a pointer, since some pieces of a tile kernel capture by value.
    out_.line("auto* const faults = &fault_report;");
  }

  /// Writes all that one block does.
  void emitBlock() {
    emitPrologue();
    emitStatements(kernel_.statements, {});
  }

  void emitPrologue() {
    if (kernel_.block->max != 0) out_.line("const Index block = block_number;");
    out_.line("const Index thread = threadOf({});", kernel_.thread->max.value + 1);
    for (const auto& [number, buffer] : llvm::enumerate(kernel_.buffers)) {
      // The main loop has a matmul's tile.
      if (kernel_.matmul_program && std::cmp_equal(number, kernel_.matmul_program->matmul.tile))
        continue;
      const std::string& name = out_.bufferName(static_cast<int>(number));
      if (buffer.dynamic)
        out_.line("auto* {} = reinterpret_cast<{}*>(dynamicShared());", name,
                  dtypeName(buffer.dtype));
      else if (buffer.shared)
        out_.line("alignas({}) __shared__ {} {}[{}];", buffer.alignment, dtypeName(buffer.dtype),
                  name, buffer.elements);
    }
    exchanges_.declare();
    for (const Statement& statement : kernel_.statements)
      forEachIndex(statement, [&](const IndexExpr& expr) { out_.declareDivisions(expr, 0); });
    out_.blankLine();
  }

  void emitControl(const Statement& statement) {
    const Kind kind = statement.kind;
    if (kind == Kind::Barrier) return out_.line("barrier();");
    if (kind == Kind::AwaitCluster) return out_.line("awaitCluster();");
    if (kind == Kind::AwaitTile) return out_.line("awaitTile();");
    if (kind == Kind::EndLoop) return out_.close();
    const Loop& loop = kernel_.loops[std::countr_zero(kernel_.serial)];
    turn_ = kind == Kind::BeginLoop ? loop.variable->name : "turn";
    const IndexExpr& steps = statement.operation.index;
    const std::string count = out_.index(steps.isIndirect() ? steps : loop.count).text;
    out_.open(fmt::format("NO_UNROLL for (Index {0} = 0; {0} < {1}; ++{0})", turn_, count));
    if (kind == Kind::BeginLoopBackwards)
      out_.line("const Index {} = {} - 1 - turn;", loop.variable->name, count);
  }

  /// Ahead of the loops or the branch that it is defined in.
  void declareResult(const Statement& statement, Dependencies loops) {
    const int variable = statement.result;
    if (loops == 0 && statement.branch.always()) return;
    is_declared_[variable] = true;
    out_.setDimensions(variable, loops);
    out_.line("{} {}{}{};", typeName(kernel_.variables[variable]), out_.variableName(variable),
              out_.extents(loops), statement.branch.always() ? "" : " = {}");
  }

  void emitRegion(const Region& region) {
    const Statement& first = region[0][0];
    if (first.kind >= Kind::Barrier) return emitControl(first);
    const auto declare = [&](Nest nest, bool outside) {
      for (const Statement& statement : nest) {
        if (!defines(statement)) continue;
        const VariableUses& uses = nesting_.uses[statement.result];
        if (uses.leaves_nest && uses.leaves_region == outside)
          declareResult(statement, statement.loops & (outside ? ~kernel_.serial : kernel_.lanes));
      }
    };
    for (const Nest nest : region) declare(nest, true);
    const auto in_branch = [&](const Predicate& branch, llvm::function_ref<void()> emit) {
      if (!branch.always()) out_.open("if (" + out_.condition(branch) + ")");
      emit();
      if (!branch.always()) out_.close();
    };
    const bool is_one_branch =
        loadsInOneBranch(kernel_, first) &&
        llvm::all_of(region, [&](Nest nest) { return nest[0].branch == first.branch; });
    in_branch(is_one_branch ? first.branch : Predicate(), [&] {
      out_.inLoops(first.loops & ~kernel_.serial & ~kernel_.lanes, [&] {
        for (const Nest nest : region) {
          declare(nest, false);
          in_branch(is_one_branch ? Predicate() : nest[0].branch, [&] { emitNest(nest); });
        }
      });
    });
  }

  void emitStatements(llvm::ArrayRef<Statement> statements, llvm::ArrayRef<int> used_later) {
    // A tile kernel writes some of its statements twice, in different lambdas.
    for (const Statement& statement : llvm::make_filter_range(statements, defines))
      inlined_[statement.result].reset();
    nesting_ = Nesting(kernel_, statements, used_later);
    for (const Region& region : nesting_.regions) emitRegion(region);
  }

  void emitNest(Nest nest) {
    const Statement& first = nest.front();
    const Dependencies lanes = first.loops & kernel_.lanes;
    if (first.width > 1) return emitWide(first, kernel_.loops[std::countr_zero(lanes)]);
    const auto statements = [&] {
      for (const Statement& statement : nest) emitStatement(statement);
    };
    if (!isGuarded(first)) return out_.inLoops(lanes, statements);
    const auto guarded = [&](const Predicate& guard) {
      // One branch around a whole vector takes far fewer registers than one for each lane.
      out_.inLoops(lanes & guard.dependencies(), [&] {
        out_.open("if (" + out_.condition(guard) + ")");
        out_.inLoops(lanes & ~guard.dependencies(), statements);
        out_.close();
      });
    };
    guarded(first.whole);
    if (first.whole == first.operation.mask) return;
    out_.open("else");
    guarded(first.operation.mask);
    out_.close();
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
                         nesting_.uses[id].count == 1 && !nesting_.uses[id].leaves_nest;
    // The fingerprint must not depend on names, or on their lengths.
    if (is_atom || (is_step && !anonymous_ && variable.name.empty() &&
                    value.text.size() <= max_inlined_length))
      inlined_[id] = value;
    else if (is_declared_[id])
      out_.line("{} = {};", out_.element(id, all_loops), value.text);
    else
      out_.line("{}{} {} = {};", variable.combiner || variable.cover ? "" : "const ",
                typeName(variable), out_.variableName(id), value.text);
  }

  std::string memoryAt(const Operation& access) {
    const std::string& name = out_.bufferName(access.buffer);
    const std::string at = out_.index(access.index).text;
    if (!kernel_.buffers[access.buffer].packed) return fmt::format("{}[{}]", name, at);
    FW_INVARIANT(access.kind == Does::Load, "a store would split a byte");
    return fmt::format("elementAt({}, {})", name, at);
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
        if (operation.is_proven) return {"Index(" + operands[0].text + ")"};
        const std::string extent = out_.index(operation.index).text;
        return {fmt::format("faults->checkIndex<Index>({}, {}, {}, {})", operands[0].text, extent,
                            out_.condition(operation.mask), operation.node + 1)};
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

  std::string coverArguments(const Operation& load) {
    const Buffer& buffer = kernel_.buffers[load.buffer];
    const std::string at = out_.index(load.index).text;
    return fmt::format("{}, Index({}), {}, {}, {}", out_.bufferName(load.buffer), at,
                       out_.index(buffer.first).text, out_.index(buffer.end).text,
                       out_.condition(load.mask));
  }

  void emitStatement(const Statement& statement) {
    const Operation& operation = statement.operation;
    if (operation.accumulates) {
      FW_INVARIANT(categoryOf(operation.dtype) == Category::Integer,
                   "atomics would combine floats in any order");
      const char* atomic = operation.combiner == Combiner::Sum   ? "addAtomically"
                           : operation.combiner == Combiner::Max ? "maxAtomically"
                                                                 : "minAtomically";
      return out_.lineIf(operation.mask, fmt::format("{}(&{}, {})", atomic, memoryAt(operation),
                                                     read(operation.operands[0]).text));
    }
    if (does(statement, Does::Store))
      return out_.lineIf(operation.mask,
                         memoryAt(operation) + " = " + read(operation.operands[0]).text);
    if (statement.kind == Kind::Compute) return define(statement, valueOf(operation));
    if (statement.kind == Kind::StoreRecords) return emitRecordStore(statement);
    if (statement.kind == Kind::Prefetch)
      return out_.lineIf(operation.mask, "prefetch(&" + memoryAt(operation) + ")");

    const std::string type = typeName(kernel_.variables[statement.result]);
    const std::string result = read(statement.result).text;
    std::string operands = llvm::join(
        llvm::map_range(operandsOf(operation), [](const Expression& e) { return e.text; }), ", ");
    switch (statement.kind) {
      case Kind::Advance:
        if (!operation.mask.always()) operands += ", " + out_.condition(operation.mask);
        return define(statement, {"advance(" + operands + ")"});
      case Kind::LoadCover:
        return define(statement, {type + "::load(" + coverArguments(operation) + ")"});
      case Kind::Uncover:
        return define(statement, {fmt::format("{}.at<{}>()", operands, statement.places[0])});
      case Kind::Locate:
        return define(statement, {fmt::format("{} ? &{} : nullptr", out_.condition(operation.mask),
                                              memoryAt(operation)),
                                  true});
      case Kind::LoadLocated:
        return define(statement, {fmt::format("loadLocated({}, {}, {})", operands,
                                              out_.index(operation.index).text,
                                              out_.condition(operation.mask))});
      case Kind::MendCover: return out_.line("{}.mend({});", result, coverArguments(operation));
      case Kind::Start: return define(statement, {type + "::identity()"});
      case Kind::Survey: return out_.line("{}.survey({});", result, operands);
      case Kind::Center: return out_.line("{}.center();", result);
      case Kind::Accumulate: return out_.line("{}.add({});", result, operands);
      case Kind::Merge: return out_.line("{}.merge({{{}}});", result, operands);
      default: return exchanges_.emit(statement, result, operands, turn_);
    }
  }

  std::string_view vectorCastName(const Operation& cast) const {
    if (cast.dtype != DType::F32) return cast.saturates ? "saturate" : "narrow";
    const DType source = kernel_.variables[cast.operands[0]].dtype;
    return categoryOf(source) == Category::Integer ? "widenBytes" : "widen";
  }

  /// The statement takes the place of the loop over lanes.
  void emitWide(const Statement& statement, const Loop& lane) {
    const Operation& operation = statement.operation;
    const auto vector = [&](int variable) { return out_.element(variable, ~kernel_.lanes); };
    if (statement.kind == Kind::Repack) return out_.line("repack({});", vector(statement.result));
    if (statement.kind == Kind::Sort) {
      const ReductionThreads& row = kernel_.variables[statement.result].row;
      const int64_t kept = std::min(operation.kept, row.count * lane.count.value);
      return out_.line("BitonicRow<{}, {}, {}>::sort({});", row.threads, row.count,
                       std::bit_ceil<uint64_t>(kept), vector(statement.result));
    }
    if (statement.kind == Kind::Uncover) {
      return out_.line("{}.extract<{}>({});", read(operation.operands[0]).text,
                       fmt::join(statement.places, ", "), vector(statement.result));
    }
    if (statement.kind == Kind::StoreRecords) return emitRecordStore(statement);
    if (isComputedInPairs(statement)) return emitPairs(statement);
    if (operation.op == Op::Cast)
      return out_.line("{}({}, {});", vectorCastName(operation), vector(statement.result),
                       vector(operation.operands[0]));
    if (operation.kind == Does::Elementwise) {
      const char* function = operation.op == Op::Div          ? "divide"
                             : operation.op == Op::BitwiseAnd ? "maskBytes"
                                                              : "shiftBytesRight";
      return out_.line("{}({}, {}, {});", function, vector(statement.result),
                       vector(operation.operands[0]), read(operation.operands[1]).text);
    }

    if (statement.whole == operation.mask) return emitVector(statement, lane, statement.whole);
    // The vector that hangs over an edge goes element by element.
    out_.open("if (" + out_.condition(statement.whole) + ")");
    emitVector(statement, lane, {});
    out_.close();
    out_.open("else " + out_.loopHead(lane.variable->dependencies));
    emitStatement(statement);
    out_.close();
  }

  /// Each operand is a vector, or a number that all lanes share.
  void emitPairs(const Statement& statement) {
    std::vector<std::string> arguments{out_.element(statement.result, ~kernel_.lanes)};
    for (const int operand : statement.operation.operands) {
      const bool is_vector = (kernel_.variables[operand].loops & kernel_.lanes) != 0;
      arguments.push_back(is_vector ? out_.element(operand, ~kernel_.lanes) : read(operand).text);
    }
    out_.line("{}Pairs({});", infoOf(statement.operation.op).function, fmt::join(arguments, ", "));
  }

  /// Interleaves the fields in an array, which whole packets then store.
  void emitRecordStore(const Statement& statement) {
    const Operation& store = statement.operation;
    const Dependencies lanes = statement.width > 1 ? statement.loops & kernel_.lanes : 0;
    const Atom* lane = lanes != 0 ? kernel_.loops[std::countr_zero(lanes)].variable : nullptr;
    const std::string record = fmt::format("records[{}]", lane != nullptr ? lane->name : "0");
    const std::string& buffer = out_.bufferName(store.buffer);
    out_.open("");
    out_.line("{} records[{}][{}];", dtypeName(store.dtype), statement.width,
              store.operands.size());
    out_.inLoops(lanes, [&] {
      for (const auto& [field, value] : llvm::enumerate(store.operands))
        out_.line("{}[{}] = {};", record, field, read(value).text);
    });
    IndexExpr start = store.index;
    if (lane != nullptr) start = start - IndexExpr(*lane) * start.factorOf(*lane);
    const std::string arguments = fmt::format("{}, {}, records", buffer, out_.index(start).text);
    const std::string is_whole = out_.condition(statement.whole);
    if (isStoredByWarp(kernel_, statement))
      out_.line("storeRecordsByWarp<{}, {}>({}, {});", statement.packet, kernel_.threads, arguments,
                is_whole);
    else
      out_.lineIf(statement.whole,
                  fmt::format("storeRecords<{}>({})", statement.packet, arguments));
    if (statement.whole != store.mask) {
      out_.open(fmt::format("if (!({})) {}", is_whole, out_.loopHead(lanes)));
      out_.lineIf(store.mask, fmt::format("storeRecord({}, {}, {})", buffer,
                                          out_.index(store.index).text, record));
      out_.close();
    }
    out_.close();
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
      out_.lineIf(mask, fmt::format("store<{}>({}, {})", access.width, address,
                                    out_.element(value, others)));
    else
      out_.lineIf(mask, fmt::format("fill<{}, {}>({}, {})", access.width, lane.count.value, address,
                                    read(value).text));
  }

  const Kernel& kernel_;
  bool anonymous_;
  Nesting nesting_;
  SourceWriter out_;
  Exchanges exchanges_;
  /// What counts the steps of the open serial loop.
  std::string turn_;
  std::vector<bool> is_declared_;
  /// The variables that are spelled out where they are used.
  std::vector<std::optional<Expression>> inlined_;
};

}  // namespace

KernelBody emitBody(const Kernel& kernel, bool anonymous) {
  return Emitter(kernel, anonymous).run();
}

}  // namespace fusewright
