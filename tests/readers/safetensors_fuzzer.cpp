// Any file is refused, or else each of its keys is refused or is a tensor.
#include "fusewright/tensor_file.h"
#include "readers/fuzzer.h"

namespace fusewright {

void fuzz(std::string_view input) {
  const std::string file = fileWith(input);
  std::vector<std::string> keys;
  if (!accepts([&] { keys = safetensorKeys(file); })) return;
  keys.emplace_back("missing");
  for (const std::string& key : keys) accepts([&] { loadSafetensor(file, key); });
}

}  // namespace fusewright
