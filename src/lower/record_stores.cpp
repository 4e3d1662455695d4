#include "lower/record_stores.h"

#include "schedule/device_info.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

/// A thread that stores fewer bytes shares its cache lines with enough of its neighbours.
constexpr int min_transposed_bytes = 64;
/// More shared memory than this would leave an SM too few blocks.
constexpr int max_transposing_bytes = 20 << 10;

int packetsOf(const Statement& store) {
  return store.width * static_cast<int>(store.operation.operands.size()) / store.packet;
}

/// The shared memory that the statement would need, or 0 if it is no store of long records.
int transposingBytes(const Kernel& kernel, const Statement& statement) {
  if (statement.kind != Statement::Kind::StoreRecords) return 0;
  const int packet_bytes = statement.packet * bytesOf(statement.operation.dtype);
  if (packetsOf(statement) * packet_bytes < min_transposed_bytes) return 0;
  return kernel.threads * (packetsOf(statement) | 1) * packet_bytes;
}

}  // namespace

bool isStoredByWarp(const Kernel& kernel, const Statement& statement) {
  if (transposingBytes(kernel, statement) == 0) return false;
  // Other kernels have planned their shared memory, or have warps that diverge.
  const bool is_plain = !kernel.tile_program && !kernel.matmul_program && !kernel.hasRows() &&
                        llvm::none_of(kernel.buffers, std::mem_fn(&Buffer::shared)) &&
                        kernel.threads % warp_size == 0 && statement.branch.always();
  int bytes = 0;
  for (const Statement& store : kernel.statements) bytes += transposingBytes(kernel, store);
  return is_plain && bytes <= max_transposing_bytes;
}

bool storesByWarp(const Kernel& kernel) {
  return llvm::any_of(kernel.statements,
                      [&](const Statement& store) { return isStoredByWarp(kernel, store); });
}

}  // namespace fusewright
