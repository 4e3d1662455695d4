#include "cpu/bf16_pairs.h"

#include <limits>

#include "cpu/functions.h"

namespace fusewright::cpu {
namespace {

constexpr uint32_t upper_half = 0xffff0000;

Vector flushDenormal(const Vector& x) {
  return select(magnitude(x) < std::numeric_limits<float>::min(), 0, x);
}

Vector emulateDotOfPairs(const Vector& sum, const Vector& a, const Vector& b) {
  const auto add = [](const Vector& total, const Vector& x, const Vector& y) {
    return flushDenormal(multiplyAdd(flushDenormal(x.as(f32)), flushDenormal(y.as(f32)), total));
  };
  return add(add(flushDenormal(sum), a & upper_half, b & upper_half), a << 16, b << 16);
}

}  // namespace

Vector roundToPairs(const Vector& first, const Vector& second) {
  constexpr uint32_t half_a_step = 0x8000;
  return ((first.as(u32) + half_a_step) >> 16) | ((second.as(u32) + half_a_step) & upper_half);
}

Vector addDotOfPairs(const Vector& sum, const Vector& a, const Vector& b) {
  Code& code = sum.code();
  if (!code.target().has_bf16_dot) return emulateDotOfPairs(sum, a, b);
  constexpr int lanes = 16;
  const auto pairs_from = [&](const Vector& words, int first) {
    return words.spread(sum.lanes()).slice(first, lanes).as({Type::Kind::BrainFloat, 16});
  };
  Vectors results;
  for (int first = 0; first < sum.lanes(); first += lanes) {
    results.push_back(
        code.call("llvm.x86.avx512bf16.dpbf16ps.512", f32,
                  {sum.slice(first, lanes), pairs_from(a, first), pairs_from(b, first)}));
  }
  return join(results);
}

}  // namespace fusewright::cpu
