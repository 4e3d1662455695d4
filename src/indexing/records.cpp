#include "indexing/records.h"

namespace fusewright {
namespace {

// Beyond this, most of what a shared load brings would be thrown away.
constexpr int max_field_gap = 4;

/// How far the address of `b` is past that of `a`, if they could be in one record.
std::optional<int64_t> distanceBetween(const Operation& a, const Operation& b) {
  if (a.kind != b.kind || a.buffer != b.buffer || a.index.terms() != b.index.terms())
    return std::nullopt;
  if (a.kind == Operation::Kind::Store && a.mask != b.mask) return std::nullopt;
  const Quantity distance = b.index.constant() - a.index.constant();
  return distance.varies() ? std::nullopt : std::optional(distance.value);
}

/// An access, and how far its address is from that of the first one of its family.
struct Relative {
  int operation = 0;
  int64_t distance = 0;
};
using Family = llvm::SmallVector<Relative, 4>;

/// Sorts the accesses into families, in which all addresses differ by constants.
std::vector<Family> findFamilies(const IterationSpace& space) {
  std::vector<Family> families;
  for (int id = 0; id < std::ssize(space.operations); ++id) {
    const Operation& access = space.operations[id];
    if (!access.isAccess() || !access.branch.always()) continue;
    if (const Buffer& buffer = space.buffers[access.buffer]; buffer.packed || buffer.shared)
      continue;
    const auto joins = [&](Family& family) {
      const auto distance = distanceBetween(space.operations[family[0].operation], access);
      if (distance) family.push_back({id, *distance});
      return distance.has_value();
    };
    if (llvm::none_of(families, joins)) families.push_back({{id, 0}});
  }
  return families;
}

}  // namespace

int Record::offsetOf(int operation) const {
  return std::ranges::find(fields, operation, &Field::operation)->offset;
}

Records::Records(const IterationSpace& space) {
  if (space.matmul || space.hasContraction()) return;
  for (Family& family : findFamilies(space)) {
    std::ranges::stable_sort(family, {}, &Relative::distance);
    for (llvm::ArrayRef<Relative> rest = family; !rest.empty();) {
      Record record;
      for (const Relative& next : rest) {
        const int64_t offset = next.distance - rest[0].distance;
        const int last = record.fields.empty() ? 0 : record.fields.back().offset;
        if (offset >= max_record_length || offset - last > max_field_gap) break;
        record.fields.push_back({next.operation, static_cast<int>(offset)});
      }
      rest = rest.drop_front(record.fields.size());
      if (record.length() == 1) continue;
      for (const Record::Field& field : record.fields) numbers_[field.operation] = records_.size();
      records_.push_back(std::move(record));
    }
  }
}

const Record* Records::of(int operation) const {
  const auto found = numbers_.find(operation);
  return found != numbers_.end() ? &records_[found->second] : nullptr;
}

Operation commonAccess(const IterationSpace& space, const Record& record) {
  Operation access = space.operations[record.fields[0].operation];
  const Predicate first_mask = std::exchange(access.mask, {});
  for (const IndexExpr& condition : first_mask.negatives()) {
    const auto has_it = [&](const Record::Field& field) {
      return llvm::is_contained(space.operations[field.operation].mask.negatives(), condition);
    };
    if (llvm::all_of(record.fields, has_it)) access.mask.requireNegative(condition);
  }
  access.axes = access.index.dependencies() | access.mask.dependencies();
  return access;
}

}  // namespace fusewright
