#include "cpu/prefetcher.h"

#include <bit>

#include "cpu/access.h"

namespace fusewright::cpu {
namespace {

// What is smaller stays in L2 from one use to the next.
constexpr int64_t cached_bytes = int64_t{256} << 10;
// The core follows a longer run by itself.
constexpr int64_t streamed_bytes = 1024;

/// The bytes that the innermost loop of a region takes from a contiguous access.
int64_t runBytes(const Kernel& kernel, const Region& region, const Buffer& buffer, int lanes) {
  const int64_t vectors =
      region.loops != 0 ? kernel.loops[std::bit_width(region.loops) - 1].count.value : 1;
  return buffer.bytes(vectors * lanes);
}

}  // namespace

Prefetcher::Prefetcher(Code& code, const Kernel& kernel, llvm::ArrayRef<Region> regions)
    : code_(code),
      kernel_(kernel),
      indices_(code, kernel, [this](int variable) { return variables_.get(variable); }),
      variables_(code, kernel, indices_, {}),
      writer_(code, kernel, indices_, variables_) {
  if (indices_.lane() == nullptr) return;
  while (!regions.empty()) {
    const auto sweep = regions.take_while(
        [&](const Region& region) { return region.repeats == regions[0].repeats; });
    for (const Region& region : sweep) {
      for (const Statement& statement : region.statements) consider(statement, region, sweep);
    }
    regions = regions.drop_front(sweep.size());
  }
}

/// The request goes to the last region that computes in the loops of the access.
void Prefetcher::consider(const Statement& access, const Region& own,
                          llvm::ArrayRef<Region> sweep) {
  const Operation& operation = access.operation;
  if (!operation.isAccess() || kernel_.buffers[operation.buffer].bytes() <= cached_bytes) return;
  if (!own.is_transposed && strideAlong(operation.index, *indices_.lane()) != 1) return;
  const auto last = std::find_if(sweep.rbegin(), sweep.rend(), [&](const Region& region) {
    return region.loops == own.loops && !region.is_transposed;
  });
  if (last == sweep.rend()) return;
  const bool waits = operation.kind == Operation::Kind::Load && &*last != &own;
  const bool jumps =
      own.is_transposed || operation.isIndirect() ||
      runBytes(kernel_, own, kernel_.buffers[operation.buffer], indices_.lanes()) < streamed_bytes;
  Request request{&access, own.is_transposed};
  if ((waits || jumps) && findSources(access, request.sources))
    requests_[&*last].push_back(std::move(request));
}

/// False unless all are single numbers that need no reduction.
bool Prefetcher::findSources(const Statement& statement,
                             llvm::SmallSetVector<const Statement*, 4>& found) const {
  Operation user = statement.operation;
  if (user.kind == Operation::Kind::Store) user.operands.clear();
  return llvm::all_of(inputsOf(user), [&](int input) {
    const Statement& source = *llvm::find_if(
        kernel_.statements, [&](const Statement& other) { return other.result == input; });
    if (found.contains(&source)) return true;
    if (source.kind != Statement::Kind::Compute || (source.loops & ~kernel_.serial) != 0 ||
        !findSources(source, found))
      return false;
    return found.insert(&source);
  });
}

void Prefetcher::lookAhead(const Region& region, const Indices& present) {
  const auto requests = requests_.find(&region);
  if (requests == requests_.end()) return;
  // Both stay in range, since an index may be loaded from there.
  Vector block = present.get(*kernel_.block);
  Vector moves_on = code_.constant(boolean, 1);
  if (region.repeats) {
    const Loop& loop = kernel_.loops[std::countr_zero(kernel_.serial)];
    const Vector step = present.get(*loop.variable) + 1;
    moves_on = step == indices_.number(loop.count);
    indices_.set(*loop.variable, select(moves_on, 0, step));
  }
  indices_.set(*kernel_.block, atMost(block + moves_on.to(i64), code_.argument(2) - 1));
  for (const Request& request : requests->second) {
    for (const Statement* source : request.sources) writer_.write(*source);
  }
}

void Prefetcher::write(const Region& region, const Indices& present) {
  const auto requests = requests_.find(&region);
  if (requests == requests_.end()) return;
  for (const Loop& loop : kernel_.loops) {
    if ((loop.variable->dependencies & region.loops) != 0)
      indices_.set(*loop.variable, present.get(*loop.variable));
  }
  for (const Request& request : requests->second) {
    const Operation& operation = request.access->operation;
    const Buffer& buffer = kernel_.buffers[operation.buffer];
    Indices ahead = indices_.inLane(0);
    if (request.is_transposed) {
      // Steps and lanes change places within each square of as many.
      const Atom& across = *kernel_.loops[std::countr_zero(request.access->across)].variable;
      const Vector step = present.get(across);
      ahead = indices_.inLane(step & (indices_.lanes() - 1));
      ahead.set(across, step & -indices_.lanes());
    }
    const Vector start = Access(code_, indices_, operation, buffer, 1).address(ahead);
    for (int64_t line = 0; line < buffer.bytes(indices_.lanes()); line += cache_line)
      code_.prefetch(start.plusBytes(line));
  }
}

}  // namespace fusewright::cpu
