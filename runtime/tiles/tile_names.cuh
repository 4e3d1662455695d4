// How a producer warpgroup tells the consumers which tiles it has found.
namespace fw {

/// Only the producer tests the mask. It *names* a task's first tile along with the resident
/// operands, and each further tile along with the one before it, under the barriers of their
/// buffers. This lies in shared memory.
template <class Index, class Shape>
struct TileNames {
  StreamTile<Index> first[Shape::resident_stages], next[Shape::stages];
  /// A constant, for the lanes that read neither.
  StreamTile<Index> none;

  /// Only lane 0 reads the name, since that is the lane whose arrival releases it. The votes tell
  /// the compiler that the result is the same in all lanes.
  FW_DEVICE StreamTile<Index> read(const StreamTile<Index>& named, u32 thread) const {
    // With a branch here, ptxas would keep the wgmma descriptors out of its uniform registers.
    const StreamTile<Index> tile = *(thread % 32 == 0 ? &named : &none);
    const Index start = fromLane(tile.start, 0);
    return {anyInWarp(tile.exists()) ? start : -1, anyInWarp(tile.is_unmasked)};
  }
};

}  // namespace fw
