// Products in AMX's tile registers. Two tiles of factors meet one or two tiles of vectors, for 16
// or 32 lanes. With two of each, the sums take the other four registers, and each load of a tile
// serves two multiplications.
#include "cpu/amx_setup.h"
#include "cpu/amx_tiles.h"
#include "cpu/tile_products.h"

namespace fusewright::cpu {
namespace {

class AmxProducts final : public TileProducts {
 public:
  AmxProducts(Code& code, const TileSchedule& schedule)
      : code_(code), tiles_(configureAmxTiles(code)), lanes_(schedule.vector) {}

  void assign(const Multiplication& product) override {
    multiply(product, [&](int tile, const Vector& /*address*/) { tiles_->zero(tile); });
  }

  void accumulate(const Multiplication& product, const std::optional<Vector>& scale) override {
    if (scale) rescale(product, *scale);
    multiply(product, [&](int tile, const Vector& address) {
      tiles_->load(tile, address, product.sums.rowBytes(), AmxTiles::Reuse::Soon);
    });
  }

  void finish() override { tiles_->release(); }

 private:
  /// It gets the register of a tile of sums, and that tile's address in memory.
  using SumsAction = llvm::function_ref<void(int, const Vector&)>;

  static constexpr int factor_tiles = 2;
  static constexpr int results_per_turn = factor_tiles * amx_side;
  static_assert(bf16_terms_per_step == 2 * amx_side && bf16_terms_per_step == results_per_turn);

  static int sumsRegister(int factor_tile, int vector_tile) {
    return 2 * factor_tile + vector_tile;
  }
  static int factorRegister(int factor_tile) { return 4 + factor_tile; }
  static int vectorRegister(int vector_tile) { return 6 + vector_tile; }
  int vectorTiles() const { return lanes_ / amx_side; }

  /// No instruction scales a tile register, so this takes a pass over the sums in memory.
  void rescale(const Multiplication& product, const Vector& scale) const {
    code_.branch(anyLane(scale != 1), Code::Odds::Even, [&] {
      code_.loop(product.results, [&](const Vector& result) {
        const Slot sum = product.sums.vector(result, lanes_);
        sum.set(sum.get() * scale);
      });
    });
  }

  void forEachTileOf(const Matrix& sums, SumsAction action) const {
    for (int factor = 0; factor < factor_tiles; ++factor) {
      for (int vector = 0; vector < vectorTiles(); ++vector)
        action(sumsRegister(factor, vector), sums.at(factor * amx_side, vector * amx_side));
    }
  }

  void multiply(const Multiplication& product, SumsAction start) const {
    code_.loop(divideUp(product.results, results_per_turn), [&](const Vector& turn) {
      const Vector first_result = turn * results_per_turn;
      const Matrix sums = product.sums.from(first_result);
      forEachTileOf(sums, start);
      code_.loop(divideUp(product.terms, bf16_terms_per_step),
                 [&](const Vector& step) { addStep(product, first_result, step * amx_side); });
      forEachTileOf(sums, [&](int tile, const Vector& address) {
        tiles_->store(tile, address, sums.rowBytes());
      });
    });
  }

  /// Tile registers are not renamed, so a load waits for the last use of its register. Each load
  /// therefore comes just before its first use, and overlaps with the multiplications ahead of it.
  void addStep(const Multiplication& product, const Vector& first_result,
               const Vector& first_word) const {
    const Factors& factors = product.factors;
    for (int factor = 0; factor < factor_tiles; ++factor) {
      const Vector offset = factors.bytes_per_result * (first_result + factor * amx_side) +
                            factors.bytes_per_word * first_word;
      tiles_->load(factorRegister(factor), factors.start.plusBytes(offset),
                   factors.bytes_per_result, AmxTiles::Reuse::Never);
      for (int vector = 0; vector < vectorTiles(); ++vector) {
        if (factor == 0) {
          tiles_->load(vectorRegister(vector), product.vectors.at(first_word, vector * amx_side),
                       product.vectors.rowBytes(), AmxTiles::Reuse::Soon);
        }
        tiles_->multiply(sumsRegister(factor, vector), factorRegister(factor),
                         vectorRegister(vector));
      }
    }
  }

  Code& code_;
  std::unique_ptr<AmxTiles> tiles_;
  int lanes_;
};

}  // namespace

std::unique_ptr<TileProducts> amxProducts(Code& code, const TileSchedule& schedule) {
  return std::make_unique<AmxProducts>(code, schedule);
}

}  // namespace fusewright::cpu
