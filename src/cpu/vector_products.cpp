// Products in vector registers. Each step loads one vector, and multiplies it by one word for each
// of several accumulators.
#include "cpu/bf16_pairs.h"
#include "cpu/functions.h"
#include "cpu/tile_products.h"

namespace fusewright::cpu {
namespace {

class VectorProducts final : public TileProducts {
 public:
  VectorProducts(Code& code, const TileSchedule& schedule)
      : code_(code), schedule_(schedule), lanes_(schedule.vector) {}

  void assign(const Multiplication& product) override {
    const int run_length = schedule_.summation_run;
    const Vector words = wordsOf(product);
    code_.loop(divideUp(words, run_length), [&](const Vector& run) {
      const Vector first = run * run_length;
      multiply(
          product, first, atMost(words - first, run_length),
          [&](const Vector& old, const Vector& sum) { return select(run == 0, sum, old + sum); });
    });
  }

  void accumulate(const Multiplication& product, const std::optional<Vector>& scale) override {
    multiply(product, 0, wordsOf(product), [&](const Vector& old, const Vector& sum) {
      return scale ? multiplyAdd(old, *scale, sum) : old + sum;
    });
  }

 private:
  using Update = llvm::function_ref<Vector(const Vector& old, const Vector& sum)>;

  bool hasPairs() const { return schedule_.cpu_products == CpuProducts::Bf16Dot; }
  Vector wordsOf(const Multiplication& product) const {
    return hasPairs() ? divideUp(product.terms, 2) : product.terms;
  }

  /// Sums some words of the product, and updates each result in memory with its sum.
  void multiply(const Multiplication& product, const Vector& first_word, const Vector& words,
                Update update) const {
    const Factors& factors = product.factors;
    const Type word_type = hasPairs() ? u32 : f32;
    code_.loop(divideUp(product.results, schedule_.accumulators), [&](const Vector& turn) {
      const Vector first_result = turn * schedule_.accumulators;
      llvm::SmallVector<Slot, 16> sums;
      while (std::ssize(sums) < schedule_.accumulators)
        sums.emplace_back(code_.local(f32, lanes_)).set(0);

      code_.loop(words, [&](const Vector& step) {
        const Vector word = first_word + step;
        const Vector vector = code_.load(product.vectors.at(word), word_type, lanes_);
        const Vector start = factors.start.plusBytes(factors.bytes_per_result * first_result +
                                                     factors.bytes_per_word * word);
        for (const auto& [place, sum] : llvm::enumerate(sums)) {
          const Vector factor =
              code_.load(start.plusBytes(factors.bytes_per_result * place), word_type);
          sum.set(hasPairs() ? addDotOfPairs(sum.get(), vector, factor)
                             : multiplyAdd(vector, factor, sum.get()));
        }
      });

      for (const auto& [place, sum] : llvm::enumerate(sums)) {
        const Slot result = product.sums.vector(first_result + place, lanes_);
        result.set(update(result.get(), sum.get()));
      }
    });
  }

  Code& code_;
  const TileSchedule& schedule_;
  int lanes_;
};

}  // namespace

std::unique_ptr<TileProducts> vectorProducts(Code& code, const TileSchedule& schedule) {
  return std::make_unique<VectorProducts>(code, schedule);
}

}  // namespace fusewright::cpu
