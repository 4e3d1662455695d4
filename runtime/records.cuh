// Stores long records through shared memory. If each thread stored its own, an instruction would
// write a small part of many cache lines, which takes about twice as long.
namespace fw {

/// Each thread's row is padded to an odd length, which spreads the rows over the banks.
template <int Threads, int Packets, class Wide>
FW_DEVICE Wide* transposingRowsOfWarp() {
  __shared__ Wide rows[Threads][Packets | 1];
  return rows[u32(threadNumber()) / 32 * 32];
}

/// As `storeRecords`, where it is `wanted`. Whole warps of a block of Threads must call it. If the
/// records of a warp follow each other, each instruction stores neighbouring packets.
template <int Width, int Threads, class T, int Count, int Fields, class Index>
FW_DEVICE void storeRecordsByWarp(T* to, Index at, const T (&records)[Count][Fields], bool wanted) {
  using Wide = Packet<Width * sizeof(T)>;
  constexpr int packets = Count * Fields / Width;
  const int lane = u32(threadNumber()) % 32;
  const Index start = shuffle(at, [](u32 word) { return wordFromLane(word, 0); });
  if (anyInWarp(!wanted || i64(at) - start != lane * Count * Fields)) {
    if (wanted) storeRecords<Width>(to, at, records);
    return;
  }
  Wide own[packets];
  memcpy(own, records, sizeof(own));
  Wide* rows = transposingRowsOfWarp<Threads, packets, Wide>();
  UNROLL for (int i = 0; i < packets; ++i) rows[lane * (packets | 1) + i] = own[i];
  joinWarp();
  UNROLL for (int i = 0; i < packets; ++i) {
    const u32 place = i * 32 + lane;
    reinterpret_cast<Wide*>(to + start)[place] =
        rows[place / packets * (packets | 1) + place % packets];
  }
  // The warp's next records may use the same rows.
  joinWarp();
}

}  // namespace fw
