// Makes a decoder update its KV cache in place.
//
// An exported decoder takes each layer's past keys, and returns them with the new ones appended, so
// every token copies the whole cache. After this rewrite the input is a buffer with room to spare.
// The model reads the part that is filled, writes the new keys behind it, and returns the buffer.
#pragma once

#include "onnx/import.h"

namespace fusewright::onnx {

struct InPlaceCaches {
  /// For each output that is written in place, the name of its input.
  std::map<std::string, std::string> inputs;
  /// How much of each buffer is filled. The rewritten graph reads these items.
  Items lengths;
};

/// Rewrites the graph and the declared shapes. Throws if the model has no cache.
InPlaceCaches updateCachesInPlace(Source& source);

/// The attribute that tells GroupQueryAttention not to grow its caches.
constexpr const char* in_place_attribute = "in place";

}  // namespace fusewright::onnx
