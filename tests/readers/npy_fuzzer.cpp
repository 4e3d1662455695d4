// Any file is refused, or else is a tensor, whichever dtype the caller expects.
#include "fusewright/tensor_file.h"
#include "readers/fuzzer.h"
#include "support/dtype.h"

namespace fusewright {

void fuzz(std::string_view input) {
  const std::string file = fileWith(input);
  accepts([&] { loadNpy(file); });
  // The length picks it, so that an input stays a plain .npy file.
  accepts([&] { loadNpy(file, allDTypes()[input.size() % allDTypes().size()]); });
}

}  // namespace fusewright
