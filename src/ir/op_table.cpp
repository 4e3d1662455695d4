#include "ir/op_table.h"

#include <limits>

#include "ir/type_rules.h"
#include "support/dtype.h"
#include "support/error.h"

namespace fusewright {
namespace {

constexpr OpInfo op_table[] = {
#define FUSEWRIGHT_PRIMITIVE(enumerator, function, name, arity, rule, cost) \
  {Op::enumerator, name, #function, arity, TypeRule::rule, cost, true},
#define FUSEWRIGHT_DERIVED(enumerator, function, name, arity, rule) \
  {Op::enumerator, name, #function, arity, TypeRule::rule, 0, false},
#include "fusewright/elementwise.def"
#undef FUSEWRIGHT_PRIMITIVE
#undef FUSEWRIGHT_DERIVED
    {Op::Cast, "cast", "cast", 1, TypeRule::Cast, 1, true},
    {Op::Bitcast, "bitcast", "bitCast", 1, TypeRule::Bitcast, 0, true},
};

Scalar highestOf(DType dtype) {
  switch (dtype) {
    case DType::Bool: return true;
    case DType::I8: return int64_t{INT8_MAX};
    case DType::U8: return int64_t{UINT8_MAX};
    case DType::I16: return int64_t{INT16_MAX};
    case DType::I32: return int64_t{INT32_MAX};
    case DType::I64: return int64_t{INT64_MAX};
    default: return std::numeric_limits<double>::infinity();
  }
}

Scalar lowestOf(DType dtype) {
  if (dtype == DType::Bool) return false;
  if (dtype == DType::U8) return int64_t{0};
  if (categoryOf(dtype) == Category::Integer) return -std::get<int64_t>(highestOf(dtype)) - 1;
  return -std::numeric_limits<double>::infinity();
}

}  // namespace

llvm::ArrayRef<OpInfo> opTable() {
  return op_table;
}

const OpInfo& infoOf(Op op) {
  return op_table[static_cast<size_t>(op)];
}

std::string_view combinerName(Combiner combiner) {
  switch (combiner) {
    case Combiner::Sum: return "sum";
    case Combiner::Prod: return "prod";
    case Combiner::Max: return "max";
    case Combiner::Min: return "min";
    case Combiner::ArgMax: return "argmax";
    case Combiner::ArgMin: return "argmin";
    case Combiner::Welford: return "welford";
    case Combiner::MaxSumExp: return "max_sum_exp";
    case Combiner::LogSumExp: return "logsumexp";
  }
  FW_BUG("unknown combiner {}", static_cast<int>(combiner));
}

int partCount(Combiner combiner) {
  switch (combiner) {
    case Combiner::ArgMax:
    case Combiner::ArgMin:
    case Combiner::MaxSumExp: return 2;
    case Combiner::Welford: return 3;
    default: return 1;
  }
}

Scalar identityOf(Combiner combiner, int part, DType dtype) {
  // The first position wins a tie, so the largest one loses every tie.
  if (isPosition(combiner, part)) return highestOf(DType::I64);
  switch (combiner) {
    case Combiner::Prod: return castScalar(int64_t{1}, dtype);
    case Combiner::Max:
    case Combiner::LogSumExp:
    case Combiner::ArgMax: return lowestOf(dtype);
    case Combiner::Min:
    case Combiner::ArgMin: return highestOf(dtype);
    case Combiner::MaxSumExp: return part == 0 ? lowestOf(dtype) : Scalar(0.0);
    default: return castScalar(int64_t{0}, dtype);
  }
}

}  // namespace fusewright
