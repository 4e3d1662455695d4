#include "execute/error_flags.h"

#include <atomic>
#include <cstring>

#include "ir/faults.h"
#include "llvm/Support/MathExtras.h"

namespace fusewright {
namespace {

/// The words of a flag that asserts, with the messages after them.
std::vector<int32_t> assertingFlag(const Graph& graph) {
  std::vector<int32_t> words(error_flag_words + graph.size());
  words[1] = 1;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!canFault(graph[id])) continue;
    const std::string message = locationPrefix(graph, graph[id].location) + faultMessage(graph, id);
    const size_t start = words.size();
    words[error_flag_words + id] = static_cast<int32_t>(start * sizeof(int32_t));
    words.resize(start + llvm::divideCeil(message.size() + 1, sizeof(int32_t)));
    std::memcpy(&words[start], message.c_str(), message.size() + 1);
  }
  return words;
}

}  // namespace

ErrorFlags::ErrorFlags(Device& device, const Graph& graph) : graph_(graph) {
  const std::vector<int32_t> asserting = assertingFlag(graph);
  words_ = device.allocateHostWords(error_flag_words + asserting.size());
  llvm::copy(asserting, flag(true));
}

int32_t* ErrorFlags::flag(bool asserts) const {
  return words_.get() + (asserts ? error_flag_words : 0);
}

void ErrorFlags::raise() const {
  // The kernels of a bundle may be too old to assert, so either flag can hold a code.
  for (const bool asserts : {false, true}) {
    const std::atomic_ref word(*flag(asserts));
    // Every call comes through here, and a load is cheaper than an exchange.
    if (word == 0) continue;
    if (const int32_t code = word.exchange(0); code != 0) throwFault(graph_, code - 1);
  }
}

}  // namespace fusewright
