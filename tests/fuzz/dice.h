// Seeded choices, the same with every standard library.
#pragma once

#include <initializer_list>
#include <random>
#include <utility>

namespace fusewright::fuzz {

class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  uint64_t bits() { return engine_(); }
  /// From 0 to count - 1.
  int below(int64_t count) { return static_cast<int>(engine_() % count); }
  int between(int64_t low, int64_t high) { return static_cast<int>(low) + below(high - low + 1); }
  bool oneIn(int count) { return below(count) == 0; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }

  template <class Range>
  void shuffle(Range& range) {
    for (auto count = std::ssize(range); count > 1; --count)
      std::swap(range[count - 1], range[below(count)]);
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace fusewright::fuzz
