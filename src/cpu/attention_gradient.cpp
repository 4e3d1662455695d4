// The main loop of attention's backward pass for a CPU. tile_loop.h has its grid and its order.
// Pointwise pieces turn the scores into the left operands of the last products. For example, the
// rows of the kernel for dK and dV are keys, and for each tile of queries it does:
//
//     S = K Q^T;   dP = V dO^T;   dV += P(S) dO;   dK += dS(S, dP) Q
#include "cpu/attention_gradient.h"

#include <cmath>

#include "cpu/tile_loop.h"

namespace fusewright::cpu {
namespace {

class GradientLoop final : public TileLoop {
 public:
  GradientLoop(Code& code, const Kernel& kernel) : TileLoop(code, kernel) {}

 private:
  void useScores(const Vector& group, const VisibleSpan& visible) override {
    const Span& positions = visible.positions;
    pieces.computeLeftOperands(positions, visible.is_unmasked, scores(), nullptr);
    // Rounding could lose a NaN with another payload.
    const auto with_plain_nans = [&](const Vector& x) { return select(isNan(x), NAN, x); };
    for (const size_t last : llvm::seq(pieces.lasts().size())) {
      if (program.schedule.multipliesBf16())
        packComputedOperand(program.schedule, scores()[last], positions.length, 0, with_plain_nans);
      accumulate(last, group, positions.length, std::nullopt);
    }
  }

  void finishRow(const Vector& /*group*/, const Vector& lane) override {
    for (const size_t last : llvm::seq(pieces.lasts().size()))
      runEpilogue(last, lane, [](const Vector& output) { return output; });
  }
};

}  // namespace

void emitAttentionGradient(Code& code, const Kernel& kernel) {
  GradientLoop(code, kernel).emit();
}

}  // namespace fusewright::cpu
