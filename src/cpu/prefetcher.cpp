#include "cpu/prefetcher.h"

#include <bit>

#include "cpu/access.h"

namespace fusewright::cpu {
namespace {

// A smaller buffer stays in L2 from one use to the next.
constexpr int64_t cached_bytes = int64_t{256} << 10;
// The hardware prefetcher follows a longer run by itself.
constexpr int64_t streamed_bytes = 1024;
// A step that gathers one short row takes far less time than a trip to memory.
constexpr int gathered_steps_ahead = 16;

/// The number of steps of the serial loop, if it depends on data. All loads in such a loop have a
/// mask that ends the run, so a step past the end is safe.
const IndexExpr* raggedStepsOf(const Kernel& kernel) {
  for (const Statement& statement : kernel.statements) {
    if (statement.kind == Statement::Kind::BeginLoop && statement.operation.index.isIndirect())
      return &statement.operation.index;
  }
  return nullptr;
}

/// The bytes that the innermost loop of a region takes from a contiguous access.
int64_t runBytes(const Kernel& kernel, const Region& region, const Buffer& buffer, int lanes) {
  const int64_t vectors =
      region.loops != 0 ? kernel.loops[std::bit_width(region.loops) - 1].count.value : 1;
  return buffer.bytes(vectors * lanes);
}

/// Whether another load reads the same elements one step earlier along some loop, as the leading
/// tap of a stencil does. They are then in the cache already.
bool trailsAnotherLoad(const Kernel& kernel, const Operation& load) {
  return llvm::any_of(kernel.statements, [&](const Statement& statement) {
    const Operation& other = statement.operation;
    if (other.kind != Operation::Kind::Load || other.buffer != load.buffer ||
        other.index.terms() != load.index.terms())
      return false;
    const int64_t distance = other.index.constant().value - load.index.constant().value;
    const auto is_step = [&](const IndexExpr::Term& term) { return term.factor.value == distance; };
    return distance > 0 && kernel.buffers[load.buffer].bytes(distance) <= cached_bytes &&
           llvm::any_of(load.index.terms(), is_step);
  });
}

}  // namespace

Prefetcher::Prefetcher(Code& code, const Kernel& kernel, llvm::ArrayRef<Region> regions,
                       llvm::ArrayRef<size_t> offsets)
    : code_(code),
      kernel_(kernel),
      indices_(
          code, kernel, [this](int variable) { return variables_.get(variable); }, offsets),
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

/// Decides whether an access needs prefetches. They are issued by the last region of the sweep that
/// has the same loops as the access.
void Prefetcher::consider(const Statement& access, const Region& access_region,
                          llvm::ArrayRef<Region> sweep) {
  const Operation& operation = access.operation;
  if (!operation.isAccess() || kernel_.buffers[operation.buffer].bytes() <= cached_bytes) return;
  if (!access_region.is_transposed && strideAlong(operation.index, *indices_.lane()) != 1) return;
  if (operation.kind == Operation::Kind::Load && trailsAnotherLoad(kernel_, operation)) return;
  const auto last = std::find_if(sweep.rbegin(), sweep.rend(), [&](const Region& region) {
    return region.loops == access_region.loops && !region.is_transposed;
  });
  if (last == sweep.rend()) return;
  const bool is_loaded_earlier =
      operation.kind == Operation::Kind::Load && &*last != &access_region;
  const bool defeats_hardware = access_region.is_transposed || operation.isIndirect() ||
                                runBytes(kernel_, access_region, kernel_.buffers[operation.buffer],
                                         indices_.lanes()) < streamed_bytes;
  Request request{&access, access_region.is_transposed};
  if ((is_loaded_earlier || defeats_hardware) && findSources(access, request.sources))
    requests_[&*last].push_back(std::move(request));
}

/// Collects the statements that the address of `statement` depends on. Returns false unless they
/// are all scalars that need no reduction, since only those can be computed a tile ahead.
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
  // The block and the step both stay in range, since an index may be loaded from the next tile.
  Vector block = present.get(*kernel_.block);
  Vector moves_on = code_.constant(boolean, 1);
  if (region.repeats) {
    const Loop& loop = kernel_.loops[std::countr_zero(kernel_.serial)];
    const IndexExpr* ragged = raggedStepsOf(kernel_);
    const Vector count = ragged != nullptr ? present(*ragged) : indices_.number(loop.count);
    const bool gathers = llvm::any_of(requests->second, [&](const Request& request) {
      const Operation& access = request.access->operation;
      const Buffer& buffer = kernel_.buffers[access.buffer];
      return access.isIndirect() &&
             runBytes(kernel_, region, buffer, indices_.lanes()) <= 2 * streamed_bytes;
    });
    const Vector step =
        present.get(*loop.variable) + atMost(count, gathers ? gathered_steps_ahead : 1);
    moves_on = step >= count;
    indices_.set(*loop.variable, select(moves_on, step - count, step));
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
      // A transposed access goes through squares of lanes by steps, in which the two change roles.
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
