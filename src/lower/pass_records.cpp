// Loads and stores whose instructions serve all fields of a record: see indexing/records.h.
#include <numeric>

#include "lower/pass.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

// With more fields, a CPU's shuffles take longer than storing each element.
constexpr int max_interleaved_cpu_fields = 8;

/// Whether the fields leave no gap, and each lane's record follows that of the lane before.
bool storesOneRun(const Operation& first, const Record& record, const Atom* lane) {
  if (std::ssize(record.fields) != record.length()) return false;
  if (lane == nullptr) return true;
  const IndexExpr start = first.index - IndexExpr(*lane) * record.length();
  return (start.dependencies() & lane->dependencies) == 0 && forAllLanes(first.mask, *lane);
}

/// The elements of the widest aligned packets that such a run is made of.
int packetOfRun(const Operation& first, const Record& record, const Buffer& buffer,
                const Atom* lane) {
  const IndexExpr lane_offset = lane != nullptr ? IndexExpr(*lane) * record.length() : 0;
  const int elements = record.length() * (lane != nullptr ? lane->lanes() : 1);
  const int limit = std::gcd(buffer.alignment / bytesOf(buffer.dtype), elements);
  return alignmentOf(first.index - lane_offset, limit);
}

}  // namespace

const Record* Pass::directRecordOf(int access) const {
  const Record* record = lowering_.records.of(access);
  const auto is_staged = [&](const Record::Field& field) {
    return llvm::is_contained(lowering_.schedule.staged, field.operation);
  };
  return record != nullptr && llvm::none_of(record->fields, is_staged) ? record : nullptr;
}

std::optional<int> Pass::loadField(int id, const std::string& name) {
  // A CPU's loads are cheap beside its shuffles, which the fields cannot share.
  const Record* record = kernel_.isForCpu() ? nullptr : directRecordOf(id);
  if (record == nullptr) return std::nullopt;
  ThreadLayout& layout = lowering_.digits.computing();
  const Operation common = commonAccess(lowering_.space, *record);
  const Operation mapped = globalAccess(common, layout);
  std::optional<CoveredLoad> covered =
      chooseRecordCover(mapped, *record, kernel_.buffers[common.buffer], layout.lane);
  if (!covered) return std::nullopt;

  const Step step = stepOf(common, mapped, layout);
  if (!record_covers_.contains(record)) {
    record_covers_[record] = loadCover(mapped, *covered, layout.lane, step, name);
    if (lowering_.schedule.prefetches) prefetch(mapped, layout);
  }
  for (int& place : covered->places) place += record->offsetOf(id);
  const int field = uncover(record_covers_[record], covered->places, layout.lane, step, name);
  return zeroWhereMasked(field, lowering_.space.operations[id], layout, name);
}

bool Pass::storeField(int id) {
  const Record* record = directRecordOf(id);
  if (record == nullptr) return false;
  const int first = record->fields[0].operation;
  const Operation& original = lowering_.space.operations[first];
  if (original.isIndirect()) return false;
  ThreadLayout& layout = lowering_.digits.computing();
  Operation store = globalAccess(original, layout);
  if (!storesOneRun(store, *record, layout.lane)) return false;
  const int packet = packetOfRun(store, *record, kernel_.buffers[store.buffer], layout.lane);
  const bool helps = kernel_.isForCpu()
                         ? layout.lane != nullptr && record->length() <= max_interleaved_cpu_fields
                         : packet > 1;
  if (!helps) return false;
  if (id != first) return true;

  store.operands.clear();
  for (const Record::Field& field : record->fields)
    store.operands.push_back(need(lowering_.space.operations[field.operation].operands[0]));
  define(std::move(store), Step::Store, "");
  last().kind = Statement::Kind::StoreRecords;
  last().packet = packet;
  if (layout.lane == nullptr) return true;
  last().width = layout.lane->lanes();
  last().whole = forAllLanes(last().operation.mask, *layout.lane).value();
  return true;
}

}  // namespace fusewright
