// A comparison sort mispredicts about every other branch, so all but the shortest rows are sorted
// by their digits.
#include "cpu/sort_keys.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <memory>
#include <new>
#include <span>
#include <utility>

namespace fusewright::cpu {
namespace {

// Up to these sizes, insertion is faster than clearing and summing the counts of digits.
constexpr size_t max_inserted_row = 40;
constexpr size_t max_inserted_keys = 16;

constexpr int digit_bits = 8;
constexpr size_t digit_values = size_t{1} << digit_bits;

/// The key as an unsigned number of the same order.
template <class Key>
auto unsignedKey(Key key) {
  return static_cast<std::make_unsigned_t<Key>>(key ^ std::numeric_limits<Key>::min());
}

/// Keeps the least keys so far in order, and inserts each later key that is less than the last.
template <class Key>
void insertLeast(std::span<Key> keys, size_t kept) {
  for (size_t next = 1; next < keys.size(); ++next) {
    const Key key = keys[next];
    if (next >= kept && key >= keys[kept - 1]) continue;
    // Each place takes the median of the key, itself and the place before, which needs no branch.
    size_t place = std::min(next, kept - 1);
    for (keys[place] = key; place > 0; --place)
      keys[place] = std::max(keys[place - 1], std::min(key, keys[place]));
    keys[0] = std::min(keys[0], key);
  }
}

/// Radix selection. It counts the keys in equal parts of their range, and drops those in the parts
/// after the one that has the last kept key. The others keep their order.
template <class Key>
std::span<Key> withoutGreatKeys(std::span<Key> keys, size_t kept) {
  constexpr int max_part_bits = 11;
  Key least = keys[0];
  Key greatest = keys[0];
  for (const Key key : keys) {
    least = std::min(least, key);
    greatest = std::max(greatest, key);
  }
  const int part_bits = std::min(static_cast<int>(std::bit_width(keys.size())), max_part_bits);
  const auto range = unsignedKey(greatest) - unsignedKey(least);
  const int shift = std::max(static_cast<int>(std::bit_width(range)) - part_bits, 0);
  const auto part_of = [&](Key key) { return (unsignedKey(key) - unsignedKey(least)) >> shift; };

  std::array<uint32_t, size_t{1} << max_part_bits> counts;
  std::fill_n(counts.begin(), size_t{1} << part_bits, 0);
  for (const Key key : keys) ++counts[part_of(key)];
  size_t last_part = 0;
  for (size_t seen = counts[0]; seen < kept; seen += counts[last_part]) ++last_part;

  size_t end = 0;
  for (const Key key : keys) {
    keys[end] = key;
    end += part_of(key) <= last_part ? 1 : 0;
  }
  return keys.first(end);
}

/// The bits that a radix sort must look at. It can skip those in which all keys agree, and a lower
/// half that is in order already, as positions are.
template <class Key>
uint64_t unsortedBits(std::span<const Key> keys) {
  std::make_unsigned_t<Key> differing = 0;
  size_t falls = 0;
  size_t lower_half_falls = 0;
  for (size_t i = 1; i < keys.size(); ++i) {
    differing |= keys[i] ^ keys[0];
    falls += keys[i] < keys[i - 1] ? 1 : 0;
    lower_half_falls += static_cast<uint32_t>(keys[i]) < static_cast<uint32_t>(keys[i - 1]) ? 1 : 0;
  }
  if (falls == 0) return 0;
  const bool skips_lower_half = sizeof(Key) == 8 && lower_half_falls == 0;
  return skips_lower_half ? uint64_t{differing} >> 32 << 32 : differing;
}

/// A stable counting sort by one digit.
template <class Key>
void sortByDigit(std::span<const Key> from, Key* to, int shift) {
  const auto digit_of = [&](Key key) { return (unsignedKey(key) >> shift) % digit_values; };
  std::array<uint32_t, digit_values> places{};
  for (const Key key : from) ++places[digit_of(key)];
  uint32_t start = 0;
  for (uint32_t& place : places) start += std::exchange(place, start);
  for (const Key key : from) to[places[digit_of(key)]++] = key;
}

/// Sorts from the least significant digit up, back and forth between the keys and `spare`.
template <class Key>
void radixSort(std::span<Key> keys, Key* spare, uint64_t bits) {
  Key* from = keys.data();
  while (bits != 0) {
    const int shift = std::countr_zero(bits);
    sortByDigit<Key>({from, keys.size()}, spare, shift);
    std::swap(from, spare);
    bits &= ~(uint64_t{digit_values - 1} << shift);
  }
  if (from != keys.data()) std::copy_n(from, keys.size(), keys.data());
}

template <class Key>
void sortLeast(std::span<Key> keys, size_t kept) {
  kept = std::min(kept, keys.size());
  if (kept > max_inserted_keys && 2 * kept <= keys.size()) keys = withoutGreatKeys(keys, kept);
  if (kept <= max_inserted_keys || keys.size() <= max_inserted_row) return insertLeast(keys, kept);

  const uint64_t bits = unsortedBits<Key>(keys);
  if (bits == 0) return;
  std::array<Key, 2048> on_stack;
  if (keys.size() <= on_stack.size()) return radixSort(keys, on_stack.data(), bits);
  // No exception may pass through a kernel, so a row without room for a copy is sorted in place.
  const std::unique_ptr<Key[]> on_heap(new (std::nothrow) Key[keys.size()]);
  if (on_heap) return radixSort(keys, on_heap.get(), bits);
  std::ranges::sort(keys);
}

}  // namespace

void sortI32(int32_t* keys, int64_t count, int64_t kept) noexcept {
  sortLeast(std::span(keys, count), kept);
}

void sortI64(int64_t* keys, int64_t count, int64_t kept) noexcept {
  sortLeast(std::span(keys, count), kept);
}

}  // namespace fusewright::cpu
