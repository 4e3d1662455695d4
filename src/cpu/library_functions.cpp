#include <fmt/core.h>

#include <limits>

#include "cpu/functions.h"

namespace fusewright::cpu {
namespace {

/// The suffix of SLEEF's most accurate version of the op: "u10" is within 1.0 ULP. It is empty for
/// fmod, which SLEEF gets wrong for large quotients.
std::string_view sleefAccuracy(Op op) {
  switch (op) {
    case Op::Fmod: return "";
    case Op::Hypot: return "u05";
    case Op::Erfc: return "u15";
    default: return "u10";
  }
}

/// The lanes that the C library should compute again. Near both ends of the range, steps inside
/// SLEEF's functions underflow or overflow though the result does not.
Vector isDoubtful(const Vector& x, const Vector& result) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const Vector size = magnitude(x);
  const Vector is_tiny = size < (x.type() == f32 ? 0x1p-100 : 0x1p-960);
  return (size > 0) & (size < infinity) & (is_tiny | ~(magnitude(result) < infinity));
}

/// SLEEF's "finz" and "cinz" functions give a lane the same bits whatever the others hold.
Vector fromSleef(Op op, llvm::ArrayRef<Vector> operands) {
  const Vector& x = operands[0];
  const Target& target = x.code().target();
  const int lanes = target.vector_bytes / x.type().bytes();
  const std::string name =
      fmt::format("Sleef_{}_{}{}{}_{}{}", target.sleef_prefix, infoOf(op).function,
                  x.type() == f32 ? 'f' : 'd', lanes, sleefAccuracy(op), target.sleef_suffix);
  Vectors results;
  for (int first = 0; first < x.lanes(); first += lanes) {
    llvm::SmallVector<int, 16> places;
    for (int lane = 0; lane < lanes; ++lane) places.push_back((first + lane) % x.lanes());
    Vectors arguments;
    for (const Vector& operand : operands) arguments.push_back(operand.shuffle(places));
    results.push_back(x.code().call(name, x.type(), arguments));
  }
  return join(results).slice(0, x.lanes());
}

/// Returns `known`, with the C library's results in the lanes where `wanted` holds.
Vector fromC(Op op, llvm::ArrayRef<Vector> operands, const Vector& known, const Vector& wanted) {
  Code& code = known.code();
  const Type type = known.type();
  const std::string name = fmt::format("{}{}", infoOf(op).function, type == f32 ? "f" : "");
  const Slot result = code.local(type, known.lanes());
  result.set(known);
  code.forEachLane(wanted, [&](const Vector& lane) {
    Vectors arguments;
    for (const Vector& operand : operands) arguments.push_back(operand.lane(lane));
    code.store(result.address.plusBytes(lane * type.bytes()), code.call(name, type, arguments));
  });
  return result.get();
}

}  // namespace

Vector libraryFunction(Op op, llvm::ArrayRef<Vector> operands) {
  Vectors all(operands);
  if (all.size() > 1) all = {all[1].alike(all[0]), all[0].alike(all[1])};
  const Vector& x = all[0];
  Code& code = x.code();
  if (code.target().sleef_suffix.empty() || sleefAccuracy(op).empty())
    return fromC(op, all, x, code.constant(boolean, 1, x.lanes()));
  Vector result = fromSleef(op, all);
  const Vector doubtful = isDoubtful(x, result);
  return code.choose(
      anyLane(doubtful), Code::Odds::Rarely, [&] { return fromC(op, all, result, doubtful); },
      [&] { return result; });
}

}  // namespace fusewright::cpu
