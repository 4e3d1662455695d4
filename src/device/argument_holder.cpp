#include "device/argument_holder.h"

#include <cstring>

#include "llvm/Support/MathExtras.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

using Kind = Parameter::Kind;

/// As in runtime/random.cuh.
struct RandomSource {
  RandomState state;
  const uint64_t* in_memory;
};

template <class T>
void put(char* to, const T& value) {
  std::memcpy(to, static_cast<const void*>(&value), sizeof(T));
}

}  // namespace

KernelArgumentHolder::KernelArgumentHolder(const KernelGroup& kernels) {
  for (const Kernel* kernel : kernels) {
    for (const Parameter& parameter : kernel->parameters)
      offsets_.push_back(appendParameter(*kernel, parameter));
  }
  if (kernels.size() == 1) return;
  int64_t end = 0;
  for (const Kernel* kernel : kernels) appendIndex(end += kernel->blocks, 32);
}

size_t KernelArgumentHolder::appendParameter(const Kernel& kernel, const Parameter& parameter) {
  const auto reserve = [&](int64_t id, size_t bytes, size_t alignment) {
    slots_.push_back(
        {parameter.kind, static_cast<int32_t>(id), parameter.dtype, append(bytes, alignment)});
    return slots_.back().offset;
  };
  switch (parameter.kind) {
    case Kind::Pointer:
      return reserve(kernel.buffers[parameter.number].id, sizeof(void*), sizeof(void*));
    case Kind::HostValue:
      return reserve(parameter.number, bytesOf(parameter.dtype), bytesOf(parameter.dtype));
    case Kind::Size: return appendIndex(parameter.number, kernel.index_bits);
    case Kind::Divisor: return appendDivisor(parameter.number, kernel.index_bits);
    case Kind::Random: return reserve(0, sizeof(RandomSource), alignof(RandomSource));
    case Kind::ErrorFlag: return reserve(0, sizeof(void*), sizeof(void*));
  }
  FW_BUG("unknown kind of parameter");
}

size_t KernelArgumentHolder::append(size_t bytes, size_t alignment) {
  const size_t offset = llvm::alignTo(metadata_.size(), alignment);
  metadata_.resize(offset + bytes);
  return offset;
}

size_t KernelArgumentHolder::appendIndex(uint64_t value, int bits) {
  const size_t offset = append(bits / 8, bits / 8);
  if (bits == 32)
    put(&metadata_[offset], static_cast<uint32_t>(value));
  else
    put(&metadata_[offset], value);
  return offset;
}

/// x / d is (mulHigh(x, multiplier) + x) >> shift, by Granlund and Montgomery's method. The sum
/// cannot overflow, since an index leaves its top bit clear.
size_t KernelArgumentHolder::appendDivisor(int64_t divisor, int bits) {
  using Wide = unsigned __int128;
  const unsigned shift = llvm::Log2_64_Ceil(divisor);
  const Wide excess = (Wide{1} << shift) - divisor;
  const size_t offset = appendIndex(divisor, bits);
  appendIndex(static_cast<uint64_t>((excess << bits) / divisor + 1), bits);
  appendIndex(shift, bits);
  return offset;
}

llvm::SmallVector<char, 256> KernelArgumentHolder::pack(const CallValues& call) const {
  llvm::SmallVector<char, 256> bytes = metadata_;
  for (const Slot& slot : slots_) {
    char* to = &bytes[slot.offset];
    switch (slot.kind) {
      case Kind::Pointer: put(to, call.pointer(slot.id)); break;
      case Kind::HostValue: storeScalar(call.host_value(slot.id), slot.dtype, to); break;
      case Kind::Random: put(to, RandomSource{call.random, call.random_in_memory}); break;
      case Kind::ErrorFlag: put(to, call.error_flag); break;
      case Kind::Size:
      case Kind::Divisor: break;
    }
  }
  return bytes;
}

}  // namespace fusewright
