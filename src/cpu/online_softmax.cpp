#include "cpu/online_softmax.h"

#include <cmath>

#include "cpu/functions.h"
#include "cpu/tile_operands.h"

namespace fusewright::cpu {

OnlineSoftmax::OnlineSoftmax(TilePieces& pieces, ScratchLayout& scratch)
    : pieces_(pieces), code_(pieces.code()), lanes_(pieces.lanes()) {
  const int groups = pieces.program().schedule.rows / lanes_;
  scratch.add(maxima_, f32, groups, lanes_);
  scratch.add(sums_, f32, groups, lanes_);
}

void OnlineSoftmax::start(const Vector& group) const {
  maxima_.vector(group, lanes_).set(-HUGE_VAL);
  sums_.vector(group, lanes_).set(0);
}

Vector OnlineSoftmax::step(const Vector& group, const Matrix& scores,
                           const VisibleSpan& visible) const {
  const TileProgram& program = pieces_.program();
  const Span& positions = visible.positions;
  const Vector old_max = maxima_.vector(group, lanes_).get();
  const Slot max = code_.local(f32, lanes_);
  max.set(old_max);
  pieces_.computeLeftOperands(positions, visible.is_unmasked, scores,
                              [&](const Vector& logit) { max.set(atLeast(max.get(), logit)); });

  // A NaN among the logits must make the maximum NaN, which `atLeast` has not done. It shows in the
  // sum of the weights at no cost, but an infinite logit makes that sum NaN too. Only then are the
  // logits searched.
  const Vector is_infinite = max.get() == HUGE_VAL;
  code_.branch(anyLane(is_infinite), Code::Odds::Rarely,
               [&] { findNans(scores, positions.length, max); });

  const Vector shift = select(max.get() == -HUGE_VAL, 0, max.get());
  const Slot tile_sum = code_.local(f32, lanes_);
  tile_sum.set(0);
  packComputedOperand(program.schedule, scores, positions.length, -HUGE_VAL,
                      [&](const Vector& logit) {
                        Vector weight = softmaxExponential(logit - shift);
                        tile_sum.set(tile_sum.get() + weight);
                        return weight;
                      });
  maxima_.vector(group, lanes_).set(select(isNan(tile_sum.get()) & ~is_infinite, NAN, max.get()));

  // A row that has seen nothing has nothing to correct, and a product can skip a factor of 1.
  Vector correction = select(old_max == -HUGE_VAL, 1, softmaxExponential(old_max - shift));
  const Slot sum = sums_.vector(group, lanes_);
  sum.set(sum.get() * correction + tile_sum.get());
  return correction;
}

Vector OnlineSoftmax::maxOfRow(const Vector& group, const Vector& lane) const {
  return code_.load(maxima_.at(group, lane), f32);
}

Vector OnlineSoftmax::sumOfRow(const Vector& group, const Vector& lane) const {
  return code_.load(sums_.at(group, lane), f32);
}

void OnlineSoftmax::findNans(const Matrix& logits, const Vector& count, const Slot& max) const {
  code_.loop(count, [&](const Vector& key) {
    max.set(select(isNan(logits.vector(key, lanes_).get()), NAN, max.get()));
  });
}

}  // namespace fusewright::cpu
