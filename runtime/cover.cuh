// Loads a misaligned vector with aligned, full-width instructions. The aligned packets that overlap
// the vector are its cover. A thread loads them all, and shifts the vector out of them in
// registers.
namespace fw {

/// Loads the elements from `first` to `end` of one packet, and leaves the others zero. Only the two
/// ends of a buffer need this, so it is not inlined.
template <int Width, class T, class Index>
FW_OUT_OF_LINE Packet<Width * sizeof(T)> loadPart(const T* from, Index first, Index end) {
  T elements[Width] = {};
  UNROLL for (int i = 0; i < Width; ++i) {
    if (i >= first && i < end) elements[i] = from[i];
  }
  Packet<Width * sizeof(T)> packet;
  memcpy(&packet, elements, sizeof(packet));
  return packet;
}

/// The packets of `Width` elements that cover a run of `Length` elements. The address of the run is
/// a multiple of `Alignment` elements, and that of its buffer a multiple of `BufferAlignment`.
template <class T, int Length, int Width, int Alignment, int BufferAlignment>
struct Cover {
  using Wide = Packet<Width * sizeof(T)>;
  static constexpr int count = (Width - Alignment + Length - 1) / Width + 1;
  static constexpr int packet_words = sizeof(Wide) / 4;

  Wide packets[count];
  /// How many elements of the first packet come before the vector.
  int shift;

  /// Loads those packets of the run at offset `at` that lie wholly between the buffer's bounds
  /// `first` and `end`. The loads are predicated, with no branch, so that all of a thread's are in
  /// flight at once.
  template <class Index>
  FW_DEVICE static Cover load(const T* from, Index at, i64 first, i64 end, bool wanted) {
    const u32 skew = BufferAlignment < Width ? u32(u64(from) / sizeof(T)) : 0;
    Cover cover = {{}, int((skew + u32(at)) & (Width - Alignment))};
    UNROLL for (int i = 0; i < count; ++i) {
      const Index start = at - cover.shift + i * Width;
      if (wanted && isInside(start, first, end))
        cover.packets[i] = *reinterpret_cast<const Wide*>(from + start);
    }
    return cover;
  }

  /// Loads the packets that `load` skipped because they cross an end of the buffer, element by
  /// element.
  template <class Index>
  FW_DEVICE void mend(const T* from, Index at, i64 first, i64 end, bool wanted) {
    const Index start = at - shift;
    if (!wanted || (start >= Index(first) && start <= Index(end) - count * Width)) return;
    UNROLL for (int i = 0; i < count; ++i) {
      const Index packet_start = start + i * Width;
      if (!isInside(packet_start, first, end))
        packets[i] = loadPart<Width>(from + packet_start, Index(first) - packet_start,
                                     Index(end) - packet_start);
    }
  }

  /// Gives each lane the element at its place in the run. Registers cannot be indexed at run time,
  /// so this is a barrel shifter: each bit of the shift moves all the words, or does not.
  template <int... Places>
  FW_DEVICE void extract(T (&to)[sizeof...(Places)]) const {
    constexpr int all = count * packet_words;
    u32 words[all + packet_words] = {};
    memcpy(words, packets, sizeof(packets));
    const u32 bytes = shift * sizeof(T);
    UNROLL for (int distance = packet_words / 2; distance > 0; distance /= 2) {
      UNROLL for (int i = 0; i < all; ++i) words[i] =
          bytes & distance * 4 ? words[i + distance] : words[i];
    }
    if (Alignment * sizeof(T) < 4) {
      UNROLL for (int i = 0; i < all; ++i) words[i] =
          (u64(words[i + 1]) << 32 | words[i]) >> bytes % 4 * 8;
    }
    T* lane = to;
    (memcpy(lane++, reinterpret_cast<const char*>(words) + Places * sizeof(T), sizeof(T)), ...);
  }

  template <int Place>
  FW_DEVICE T at() const {
    T element[1];
    extract<Place>(element);
    return element[0];
  }

 private:
  template <class Index>
  FW_DEVICE static bool isInside(Index start, i64 first, i64 end) {
    return start >= Index(first) && start <= Index(end) - Width;
  }
};

}  // namespace fw
