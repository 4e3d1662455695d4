// The inexact functions against the C library in a wider type, within the bounds of
// docs/numbers.md.
#include <bit>
#include <cmath>
#include <random>

#include "fusewright/executable.h"
#include "harness/fixtures.h"

namespace fusewright {
namespace {

struct Function {
  const char* name;
  int f32_ulps;
  int f64_ulps;
  double (*for_f32)(double);
  long double (*for_f64)(long double);
};

template <class T>
T inverseRoot(T x) {
  return 1 / std::sqrt(x);
}

#define LIKE_C(name, f32_ulps, f64_ulps)         \
  Function {                                     \
    #name, f32_ulps, f64_ulps, ::name, ::name##l \
  }
const Function functions[] = {LIKE_C(exp, 2, 1),
                              LIKE_C(exp2, 2, 1),
                              LIKE_C(expm1, 1, 1),
                              LIKE_C(log, 1, 1),
                              LIKE_C(log2, 1, 1),
                              LIKE_C(log10, 2, 1),
                              LIKE_C(log1p, 1, 1),
                              LIKE_C(sin, 2, 2),
                              LIKE_C(cos, 2, 2),
                              LIKE_C(tan, 4, 2),
                              LIKE_C(asin, 2, 2),
                              LIKE_C(acos, 2, 2),
                              LIKE_C(atan, 2, 2),
                              LIKE_C(sinh, 3, 2),
                              LIKE_C(cosh, 2, 1),
                              LIKE_C(tanh, 2, 1),
                              LIKE_C(asinh, 3, 3),
                              LIKE_C(acosh, 4, 3),
                              LIKE_C(atanh, 3, 2),
                              LIKE_C(erf, 2, 2),
                              LIKE_C(erfc, 4, 5),
                              LIKE_C(lgamma, 6, 4),
                              {"rsqrt", 2, 1, inverseRoot<double>, inverseRoot<long double>},
                              {"fast_exp2", 2, 1, ::exp2, ::exp2l}};

template <class T>
using Bits = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;

/// Infinite if only one is NaN, or if their signs differ.
template <class T>
double ulpsBetween(T got, T want) {
  if (std::isnan(got) || std::isnan(want))
    return std::isnan(got) == std::isnan(want) ? 0 : INFINITY;
  if (std::signbit(got) != std::signbit(want)) return INFINITY;
  return static_cast<double>(std::abs(std::bit_cast<Bits<T>>(got) - std::bit_cast<Bits<T>>(want)));
}

template <class T>
constexpr DType dtype_of = sizeof(T) == 4 ? DType::F32 : DType::F64;

template <class T>
Tensor viewOf(std::vector<T>& xs) {
  return {xs.data(), dtype_of<T>, {std::ssize(xs)}, {1}};
}

template <class T>
Tensor apply(const std::string& call, std::vector<T>& xs, std::vector<T>& ys) {
  const std::string text =
      fmt::format("fusion f(x: {0}[n], y: {0}[n]) {{ return {1} }}", dtypeName(dtype_of<T>), call);
  return Executable(parseFusion(text)).run({viewOf(xs), viewOf(ys)})[0];
}

/// Both signs of each, with their neighbours.
template <class T>
std::vector<T> landmarks() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> xs{Limits::quiet_NaN()};
  for (const T x : {T(0), T(0.5), T(0.625), T(1), T(2), T(3), T(89), T(710), T(126), T(128),
                    Limits::denorm_min(), Limits::min(), std::log(Limits::max()),
                    std::sqrt(Limits::max()), Limits::max(), Limits::infinity()}) {
    for (const T near : {std::nextafter(x, T(0)), x, std::nextafter(x, Limits::infinity())})
      xs.insert(xs.end(), {near, -near});
  }
  return xs;
}

/// Half have any bits, and half the sizes that most data has.
template <class T>
std::vector<T> randomNumbers(int count, int seed) {
  std::mt19937_64 random(seed);
  std::vector<T> xs = landmarks<T>();
  for (int i = 0; i < count; i += 2) {
    xs.push_back(std::bit_cast<T>(static_cast<Bits<T>>(random())));
    xs.push_back(std::ldexp(std::uniform_real_distribution<T>(-1, 1)(random),
                            static_cast<int>(random() % 11)));
  }
  return xs;
}

template <class T>
void expectWithinBound(const Function& function, std::vector<T> xs) {
  const std::string name = function.name;
  const Tensor result = apply(name + "(x)", xs, xs);
  double worst = 0;
  size_t where = 0;
  for (size_t i = 0; i < xs.size(); ++i) {
    const T x = xs[i];
    const T got = static_cast<const T*>(result.data())[i];
    const auto want = static_cast<T>(sizeof(T) == 4 ? function.for_f32(x) : function.for_f64(x));
    const bool nears_a_zero =
        name == "lgamma" && x > -23.0001 && x < -2.2637 && std::abs(got - want) < 1e-6;
    const bool is_flushed = name == "fast_exp2" && got == 0 && want < std::numeric_limits<T>::min();
    if (const double ulps = ulpsBetween(got, want); ulps > worst && !nears_a_zero && !is_flushed) {
      worst = ulps;
      where = i;
    }
  }
  ASSERT_LE(worst, sizeof(T) == 4 ? function.f32_ulps : function.f64_ulps)
      << fmt::format("{}({}) is {}", name, xs[where], static_cast<const T*>(result.data())[where]);
}

class CpuFunction : public testing::TestWithParam<Function> {};

// FUSEWRIGHT_F32_STEP=1 tries every f32.
TEST_P(CpuFunction, KeepsItsBoundOverAllOfF32) {
  const char* chosen = std::getenv("FUSEWRIGHT_F32_STEP");
  const int64_t step = chosen != nullptr ? std::stoi(chosen) : 9973;
  std::vector<float> xs = landmarks<float>();
  for (int64_t bits = 0; bits <= 0xffffffff && !HasFailure();) {
    for (; bits <= 0xffffffff && xs.size() < 1 << 22; bits += step)
      xs.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
    expectWithinBound(GetParam(), std::exchange(xs, {}));
  }
}

TEST_P(CpuFunction, KeepsItsBoundInF64) {
  expectWithinBound(GetParam(), randomNumbers<double>(50'000, 1));
}

TEST_P(CpuFunction, GivesALaneTheSameBitsWhateverItsNeighbours) {
  std::vector<float> xs = randomNumbers<float>(2000, 2);
  const std::string call = fmt::format("{}(x)", GetParam().name);
  const Tensor together = apply(call, xs, xs);
  const Executable alone(parseFusion("fusion f(x: f32[1]) { return " + call + " }"));
  for (size_t i = 0; i < xs.size(); ++i) {
    const Tensor one = alone.run({Tensor(&xs[i], DType::F32, {1}, {1})})[0];
    ASSERT_EQ(
        ulpsBetween(*static_cast<float*>(one.data()), static_cast<float*>(together.data())[i]), 0)
        << xs[i];
  }
}

INSTANTIATE_TEST_SUITE_P(Each, CpuFunction, testing::ValuesIn(functions),
                         [](const auto& info) { return std::string(info.param.name); });

template <class T>
void expectPairsWithinBound(const std::string& name, long double (*exact)(long double, long double),
                            int bound) {
  std::vector<T> xs = randomNumbers<T>(100'000, 3);
  std::vector<T> ys = randomNumbers<T>(100'000, 4);
  for (const T x : landmarks<T>()) {
    for (const T y : landmarks<T>()) {
      xs.push_back(x);
      ys.push_back(y);
    }
  }
  const Tensor result = apply(name + "(x, y)", xs, ys);
  for (size_t i = 0; i < xs.size(); ++i) {
    const T got = static_cast<const T*>(result.data())[i];
    ASSERT_LE(ulpsBetween(got, static_cast<T>(exact(xs[i], ys[i]))), bound)
        << fmt::format("{}({}, {}) is {}", name, xs[i], ys[i], got);
  }
}

TEST(CpuFunctionOfTwo, KeepsItsBound) {
  expectPairsWithinBound<float>("pow", ::powl, 4);
  expectPairsWithinBound<double>("pow", ::powl, 2);
  expectPairsWithinBound<float>("atan2", ::atan2l, 3);
  expectPairsWithinBound<double>("atan2", ::atan2l, 2);
  expectPairsWithinBound<float>("hypot", ::hypotl, 3);
  expectPairsWithinBound<double>("hypot", ::hypotl, 2);
  expectPairsWithinBound<float>("fmod", ::fmodl, 0);
  expectPairsWithinBound<double>("fmod", ::fmodl, 0);
}

}  // namespace
}  // namespace fusewright
