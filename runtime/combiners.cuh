// The states of reductions and scans. Each has these functions:
//
//   identity    The state of no elements.
//   add         Adds one element.
//   merge       Adds another state.
//   mergeLanes  Merges the states of the lanes that share a row, and gives each the same bits.
//
// Welford and MaxSumExp take a batch of elements in two passes. `survey` sees each element, to find
// the batch's mean or maximum. `center` ends that pass, and `add` then sees each element again.
namespace fw {

template <class T>
FW_DEVICE T least() {
  return lowest<T>;
}
template <class T>
FW_DEVICE T greatest() {
  return highest<T>;
}
template <>
FW_DEVICE f32 greatest<f32>() {
  return bitCast<f32>(0x7f800000u);
}
template <>
FW_DEVICE f64 greatest<f64>() {
  return greatest<f32>();
}
template <>
FW_DEVICE f32 least<f32>() {
  return -greatest<f32>();
}
template <>
FW_DEVICE f64 least<f64>() {
  return -greatest<f64>();
}

/// log(exp(a) + exp(b)). Two equal infinities have no difference, and give themselves.
template <class T>
FW_DEVICE T logAddExp(T a, T b) {
  return maximum(a, b) + log1p(exp(a == b ? T(0) : -abs(a - b)));
}

#define FW_SIMPLE_COMBINER(Name, start, op) \
  template <class T>                        \
  struct Name {                             \
    T value;                                \
    FW_DEVICE static Name identity() {      \
      return {start};                       \
    }                                       \
    FW_DEVICE void add(T x) {               \
      value = fw::op(value, x);             \
    }                                       \
    FW_DEVICE void merge(Name other) {      \
      add(other.value);                     \
    }                                       \
    template <class Lanes>                  \
    FW_DEVICE void mergeLanes() {           \
      *this = Lanes::merged(*this);         \
    }                                       \
  };
FW_SIMPLE_COMBINER(Sum, T{}, add)
FW_SIMPLE_COMBINER(Prod, T{1}, mul)
FW_SIMPLE_COMBINER(Max, least<T>(), maximum)
FW_SIMPLE_COMBINER(Min, greatest<T>(), minimum)
FW_SIMPLE_COMBINER(LogSumExp, least<T>(), logAddExp)

/// One step of an inclusive scan: adds `x` if it `counts`, and returns the running value.
template <class State, class T>
FW_DEVICE T advance(State& state, T x, bool counts = true) {
  if (counts) state.add(x);
  return state.value;
}

/// The state of an argmax or an argmin. The NaN at the lowest position wins, or else the extreme at
/// the lowest position, in whatever order the elements come.
template <class T, class Position, bool Greatest>
struct Extreme {
  T value;
  Position position;

  FW_DEVICE static Extreme identity() {
    return {Greatest ? least<T>() : greatest<T>(), highest<Position>};
  }
  FW_DEVICE void add(T x, Position at) {
    const bool no_better = Greatest ? x <= value : x >= value;
    const bool no_worse = Greatest ? x >= value : x <= value;
    const bool is_nan = x != x;
    const bool earlier = at < position;
    if (earlier ? no_worse | is_nan : !no_better & (value == value)) *this = {x, at};
  }
  FW_DEVICE void merge(Extreme other) { add(other.value, other.position); }
  template <class Lanes>
  FW_DEVICE void mergeLanes() {
    *this = Lanes::merged(*this);
  }
};
template <class T, class Position>
using ArgMax = Extreme<T, Position, true>;
template <class T, class Position>
using ArgMin = Extreme<T, Position, false>;

/// The state of a mean and a variance. States merge by Chan's parallel formula.
template <class T>
struct Welford {
  T mean;
  /// The sum of squared deviations. During the survey, the sum of deviations from the first
  /// element.
  T deviations;
  T count;

  FW_DEVICE static Welford identity() { return {}; }
  FW_DEVICE void survey(T x) {
    if (count == 0) mean = x;
    deviations += x - mean;
    count += 1;
  }
  FW_DEVICE void center() {
    if (count == 0) return;
    // The last term is NaN if an element was infinite, so that the result never depends on their
    // order.
    mean += deviations * fastReciprocal(count) + (deviations - deviations);
    deviations = 0;
  }
  FW_DEVICE void add(T x) { deviations = fma(x - mean, x - mean, deviations); }
  FW_DEVICE void merge(Welford other) {
    const T total = count + other.count;
    const T step = other.mean - mean;
    const T share = count == 0 ? T(1) : other.count * fastReciprocal(total);
    mean = fma(step, share, mean);
    deviations = fma(step * share * count, step, deviations + other.deviations);
    count = total;
  }
  /// Finds the common mean first, from each lane's distance to the first lane's mean, and then the
  /// deviations from it. That takes one reciprocal, where merging pairs takes one for each halving.
  template <class Lanes>
  FW_DEVICE void mergeLanes() {
    const T pivot = Lanes::first(mean);
    const T total = Lanes::merged(Sum<T>{count}).value;
    const T distance = Lanes::merged(Sum<T>{(mean - pivot) * count}).value;
    const T middle = total == 0 ? T(0) : fma(distance, fastReciprocal(total), pivot);
    deviations =
        Lanes::merged(Sum<T>{fma((mean - middle) * count, mean - middle, deviations)}).value;
    mean = middle;
    count = total;
  }
};

/// The state of an online softmax: the maximum so far, and the sum of exp(x - max).
template <class T>
struct MaxSumExp {
  T max;
  T sum;

  FW_DEVICE static MaxSumExp identity() { return {least<T>(), 0}; }
  FW_DEVICE void survey(T x) { max = maximum(max, x); }
  FW_DEVICE void center() {}
  FW_DEVICE void add(T x) { sum += weight(x); }
  FW_DEVICE void merge(MaxSumExp other) {
    const T old_max = max;
    survey(other.max);
    sum = fma(sum, weight(old_max), other.sum * weight(other.max));
  }
  template <class Lanes>
  FW_DEVICE void mergeLanes() {
    const T old_max = max;
    max = Lanes::merged(Max<T>{max}).value;
    sum = Lanes::merged(Sum<T>{sum * weight(old_max)}).value;
  }
  /// exp(x - max). An element of -inf weighs 0 even while the max is -inf too.
  FW_DEVICE T weight(T x) const {
    return fastExp2((x - (max == least<T>() ? T(0) : max)) * T(1.4426950408889634));
  }
};

}  // namespace fw
