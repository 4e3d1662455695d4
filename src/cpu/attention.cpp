// Attention's main loop for a CPU. tile_loop.h has its grid and its order. For each tile of keys K
// and values V, with the weights P and the correction c of online_softmax.h:
//
//     S = Q K^T;   O = O * c + P V
//
// The epilogue gets O / sum.
#include "cpu/attention.h"

#include "cpu/online_softmax.h"
#include "cpu/tile_loop.h"

namespace fusewright::cpu {
namespace {

class AttentionLoop final : public TileLoop {
 public:
  AttentionLoop(Code& code, const Kernel& kernel)
      : TileLoop(code, kernel), softmax_(pieces, scratch) {}

 private:
  void startGroup(const Vector& group) override { softmax_.start(group); }

  void useScores(const Vector& group, const VisibleSpan& visible) override {
    const Vector correction = softmax_.step(group, scores()[0], visible);
    accumulate(0, group, visible.positions.length, correction);
  }

  void finishRow(const Vector& group, const Vector& lane) override {
    const Piece& epilogue = program.products.back().epilogue.value();
    const Vector sum = softmax_.sumOfRow(group, lane);
    pieces.pass(epilogue.parts[0], softmax_.maxOfRow(group, lane));
    pieces.pass(epilogue.parts[1], sum);
    runEpilogue(0, lane, [&](const Vector& output) {
      // Beside the rounding of the weights to bf16, that of a reciprocal does not count.
      return program.schedule.multipliesBf16() ? output * (1 / sum) : output / sum;
    });
  }

  OnlineSoftmax softmax_;
};

}  // namespace

void emitAttention(Code& code, const Kernel& kernel) {
  AttentionLoop(code, kernel).emit();
}

}  // namespace fusewright::cpu
