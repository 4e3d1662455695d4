// Lists whose lengths are known at compile time, for a main loop with any number of operands.
namespace fw {

template <int... Items>
struct Numbers {
  static constexpr int count = sizeof...(Items);

  FW_DEVICE static constexpr int at(int place) {
    const int items[] = {Items...};
    return items[place];
  }
  /// How many units the items before this place take, if each is rounded up to whole units.
  FW_DEVICE static constexpr int unitsBefore(int place, int unit) {
    return place == 0 ? 0 : unitsBefore(place - 1, unit) + (at(place - 1) + unit - 1) / unit;
  }
};

template <class... Items>
struct Tuple {};
template <class Head, class... Tail>
struct Tuple<Head, Tail...> {
  Head head;
  Tuple<Tail...> tail;
};

FW_DEVICE Tuple<> tupleOf() {
  return {};
}
template <class Head, class... Tail>
FW_DEVICE Tuple<Head, Tail...> tupleOf(const Head& head, const Tail&... tail) {
  return {head, tupleOf(tail...)};
}

template <int Place, class Items>
FW_DEVICE const auto& itemAt(const Items& items) {
  if constexpr (Place == 0)
    return items.head;
  else
    return itemAt<Place - 1>(items.tail);
}

template <int Value>
struct Number {
  static constexpr int value = Value;
};

/// Calls the function with a Number for each place from 0 up to Count.
template <int Count, class Function>
FW_DEVICE void forEachPlace(const Function& function) {
  if constexpr (Count > 0) {
    forEachPlace<Count - 1>(function);
    function(Number<Count - 1>());
  }
}

}  // namespace fw
