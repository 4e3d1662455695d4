// The unit is a square of elements whose rows are 16 bytes long. A vector holds one row of several
// squares side by side, since the unpack instructions interleave each 128-bit part of a register
// separately. So several squares are transposed at once.
#include "cpu/transpose.h"

#include <bit>

#include "cpu/access.h"
#include "cpu/casts.h"

namespace fusewright::cpu {
namespace {

int sideOf(DType dtype) {
  return max_access_bytes / bytesOf(dtype);
}

int variableOf(const Statement& access) {
  return access.result >= 0 ? access.result : access.operation.operands[0];
}

class Transposer {
 public:
  Transposer(Code& code, const Kernel& kernel, Indices& indices, const Variables& variables,
             const Statement& statement)
      : code_(code),
        indices_(indices),
        variables_(variables),
        operation_(statement.operation),
        across_(kernel.loops[std::countr_zero(statement.across)]),
        variable_(variableOf(statement)),
        side_(sideOf(operation_.dtype)),
        type_(memoryType(operation_.dtype)),
        access_(code, indices, operation_, kernel.buffers[operation_.buffer], indices.lanes()) {}

  void run() {
    const bool loads = operation_.kind == Operation::Kind::Load;
    code_.loop(indices_.number(across_.count) / side_, [&](const Vector& square) {
      first_step_ = square * side_;
      const auto step_by_step = [&] {
        code_.loop(side_, [&](const Vector& step) {
          goTo(step);
          loads ? keep(access_.load()) : access_.store(fetch());
        });
      };
      code_.branch(
          isWhole(), Code::Odds::Mostly, [&] { loads ? loadSquares() : storeSquares(); },
          step_by_step);
    });
  }

 private:
  void goTo(const Vector& step) { indices_.set(*across_.variable, first_step_ + step); }

  /// Whether the mask holds throughout the square. It is linear along the loop, so its ends decide.
  Vector isWhole() {
    goTo(side_ - 1);
    const Vector at_end = indices_.inAllLanes(operation_.mask);
    goTo(0);
    return at_end & indices_.inAllLanes(operation_.mask);
  }

  Vector fetch() const {
    variables_.fetch(variable_);
    return variables_.get(variable_).to(type_);
  }

  void keep(const Vector& value) const {
    variables_.set(variable_, value);
    variables_.keep(variable_);
  }

  void loadSquares() {
    SquareRows rows;
    for (int row = 0; row < side_; ++row) {
      Vectors square_rows;
      for (int lane = row; lane < indices_.lanes(); lane += side_)
        square_rows.push_back(code_.load(access_.address(indices_.inLane(lane)), type_, side_));
      rows.push_back(join(square_rows));
    }
    for (const auto& [step, vector] : llvm::enumerate(transposeSquares(rows))) {
      goTo(step);
      keep(vector);
    }
  }

  void storeSquares() {
    SquareRows vectors;
    for (int step = 0; step < side_; ++step) {
      goTo(step);
      vectors.push_back(fetch());
    }
    const SquareRows rows = transposeSquares(vectors);
    goTo(0);
    for (int lane = 0; lane < indices_.lanes(); ++lane)
      code_.store(access_.address(indices_.inLane(lane)),
                  rows[lane % side_].slice(lane / side_ * side_, side_));
  }

  Code& code_;
  Indices& indices_;
  const Variables& variables_;
  const Operation& operation_;
  const Loop& across_;
  int variable_;
  int side_;
  Type type_;
  Access access_;
  /// The step of the loop `across_` at which the present square starts.
  Vector first_step_;
};

}  // namespace

/// Each round interleaves the upper rows with the lower ones.
SquareRows transposeSquares(SquareRows rows) {
  const int side = static_cast<int>(rows.size());
  const int lanes = rows[0].lanes();
  for (int round = 1; round < side; round *= 2) {
    SquareRows next;
    for (int row = 0; row < side; ++row) {
      llvm::SmallVector<int, 32> places;
      for (int lane = 0; lane < lanes; ++lane)
        places.push_back(lane / side * side + row % 2 * side / 2 + lane % side / 2 +
                         lane % 2 * lanes);
      next.push_back(join({rows[row / 2], rows[row / 2 + side / 2]}).shuffle(places));
    }
    rows = std::move(next);
  }
  return rows;
}

bool canTranspose(const Kernel& kernel, const Statement& statement) {
  const Operation& access = statement.operation;
  if (!access.isAccess() || (statement.loops & statement.across) == 0 ||
      (statement.loops & kernel.lanes) == 0 || access.isIndirect() ||
      kernel.buffers[access.buffer].packed)
    return false;
  const Loop& across = kernel.loops[std::countr_zero(statement.across)];
  const int side = sideOf(access.dtype);
  const auto is_linear = [&](const IndexExpr& expr) {
    return strideAlong(expr, *across.variable).has_value();
  };
  return side > 1 && alwaysDivides(side, across.count) &&
         kernel.loops[std::countr_zero(kernel.lanes)].count.value >= side &&
         strideAlong(access.index, *across.variable) == 1 &&
         llvm::all_of(access.mask.negatives(), is_linear) &&
         kernel.variables[variableOf(statement)].loops == statement.loops;
}

void transposeAccess(Code& code, const Kernel& kernel, Indices& indices, const Variables& variables,
                     const Statement& statement) {
  Transposer(code, kernel, indices, variables, statement).run();
}

}  // namespace fusewright::cpu
