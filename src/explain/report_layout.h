// Places the boxes and wires of a graph in rows, from the top down.
#pragma once

#include <vector>

namespace fusewright {

struct LayoutBox {
  /// Each band has rows of its own, below those of the band before.
  int band = 0;
  int width = 0;
  /// The boxes that it has wires from, which all come before it.
  std::vector<int> sources;
};

struct PlacedBox {
  int row = 0;
  /// The position of its centre.
  int x = 0;
  /// Where its wire crosses each row below it, down to the row before its last user.
  std::vector<int> wire;
};

struct GraphLayout {
  std::vector<PlacedBox> boxes;
  int width = 0;
};

/// The boxes are in the order of their bands.
GraphLayout layOut(const std::vector<LayoutBox>& boxes);

}  // namespace fusewright
