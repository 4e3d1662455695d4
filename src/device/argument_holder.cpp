#include "device/argument_holder.h"

#include <cstring>

#include "llvm/Support/MathExtras.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

using Kind = Parameter::Kind;

/// This must match the struct of the same name in runtime/random.cuh.
struct RandomSource {
  RandomState state;
  const uint64_t* in_memory;
};

template <class T>
void put(char* to, const T& value) {
  std::memcpy(to, static_cast<const void*>(&value), sizeof(T));
}

void putIndex(char* to, uint64_t value, DType dtype) {
  if (dtype == DType::I32)
    put(to, static_cast<uint32_t>(value));
  else
    put(to, value);
}

/// x / d is (mulHigh(x, multiplier) + x) >> shift, by Granlund and Montgomery's method. The sum
/// cannot overflow, since an index leaves its top bit clear.
void putDivisor(char* to, int64_t divisor, DType dtype) {
  using Wide = unsigned __int128;
  FW_INVARIANT(divisor > 0, "an index is divided by {}", divisor);
  const unsigned shift = llvm::Log2_64_Ceil(divisor);
  const Wide excess = (Wide{1} << shift) - divisor;
  const auto multiplier = static_cast<uint64_t>((excess << bitsOf(dtype)) / divisor + 1);
  for (const uint64_t part : {static_cast<uint64_t>(divisor), multiplier, uint64_t{shift}}) {
    putIndex(to, part, dtype);
    to += bytesOf(dtype);
  }
}

void putLayout(char* to, llvm::ArrayRef<Extent> layout, const Sizes& sizes) {
  FW_INVARIANT(layout.size() * sizeof(uint64_t) == sizeof(BoxLayout), "a tensor map is incomplete");
  for (const auto& [place, member] : llvm::enumerate(layout))
    put(to + place * sizeof(uint64_t), member.evaluate(sizes));
}

void addAddress(char* offset, const void* start) {
  uint64_t address = 0;
  std::memcpy(&address, offset, sizeof(address));
  put(offset, address + reinterpret_cast<uintptr_t>(start));
}

Field fieldOf(const TensorMap& map, const Kernel& kernel) {
  Field field{.kind = Kind::TensorMap,
              .number = kernel.buffers[map.buffer].id,
              .layout = {map.offset.extent(), map.rows}};
  for (const Quantity member : llvm::concat<const Quantity>(map.extents, map.strides))
    field.layout.push_back(member.extent());
  return field;
}

size_t alignmentOf(const Field& field) {
  const bool is_number =
      llvm::is_contained({Kind::HostValue, Kind::Size, Kind::Divisor}, field.kind);
  return is_number ? bytesOf(field.dtype) : sizeof(void*);
}

size_t sizeOf(const Field& field) {
  if (field.kind == Kind::TensorMap) return tensor_map_bytes;
  if (field.kind == Kind::Random) return sizeof(RandomSource);
  return alignmentOf(field) * (field.kind == Kind::Divisor ? 3 : 1);
}

}  // namespace

std::vector<Field> fieldsOf(const KernelGroup& kernels) {
  std::vector<Field> fields;
  for (const Kernel* kernel : kernels) {
    const DType index = kernel->index_bits == 32 ? DType::I32 : DType::I64;
    for (const auto& [kind, number, dtype, name, written] : kernel->parameters) {
      if (kind == Kind::TensorMap) {
        fields.push_back(fieldOf(kernel->tensor_maps[number.value], *kernel));
        continue;
      }
      fields.push_back(
          {kind, kind == Kind::HostValue ? dtype : index,
           kind == Kind::Pointer ? kernel->buffers[number.value].id : number.extent()});
    }
  }
  if (kernels.size() == 1) return fields;
  Quantity end = 0;
  for (const Kernel* kernel : kernels) {
    end = end + kernel->blocks;
    fields.push_back({Kind::Size, DType::I32, end.extent()});
  }
  return fields;
}

llvm::SmallVector<size_t, 16> offsetsOf(llvm::ArrayRef<Field> fields) {
  llvm::SmallVector<size_t, 16> offsets{0};
  for (const Field& field : fields) {
    offsets.back() = llvm::alignTo(offsets.back(), alignmentOf(field));
    offsets.push_back(offsets.back() + sizeOf(field));
  }
  return offsets;
}

KernelArgumentHolder::KernelArgumentHolder(llvm::ArrayRef<Field> fields, const Sizes& sizes) {
  const auto offsets = offsetsOf(fields);
  metadata_.resize(offsets.back());
  slots_.reserve(fields.size());
  for (const auto& [field, offset] : llvm::zip(fields, offsets)) {
    const int64_t number = field.number.evaluate(sizes);
    if (field.kind == Kind::TensorMap) putLayout(&metadata_[offset], field.layout, sizes);
    if (field.kind == Kind::Size)
      putIndex(&metadata_[offset], number, field.dtype);
    else if (field.kind == Kind::Divisor)
      putDivisor(&metadata_[offset], number, field.dtype);
    else
      slots_.push_back({field.kind, field.dtype, static_cast<int32_t>(number), offset});
  }
}

void KernelArgumentHolder::pack(const CallValues& call, Bytes& bytes) const {
  bytes.assign(metadata_.begin(), metadata_.end());
  for (const Slot& slot : slots_) {
    char* to = &bytes[slot.offset];
    switch (slot.kind) {
      case Kind::TensorMap: addAddress(to, call.pointer(slot.id)); break;
      case Kind::Pointer: put(to, call.pointer(slot.id)); break;
      case Kind::HostValue: storeScalar(call.host_value(slot.id), slot.dtype, to); break;
      case Kind::Random: put(to, RandomSource{call.random, call.random_in_memory}); break;
      case Kind::ErrorFlag: put(to, call.error_flag); break;
      case Kind::Size:
      case Kind::Divisor: break;
    }
  }
}

}  // namespace fusewright
