#include "cpu/weight_operand.h"

#include "support/dtype.h"
#include "support/error.h"
#include "support/host_memory.h"
#include "support/shape.h"

namespace fusewright::cpu {
namespace {

/// Whether b holds each element of the weight. Its axes are nested, apart from those that repeat,
/// so counting its elements is enough.
bool holdsWholeWeight(const Product::Operand& b, const Weight& weight) {
  int64_t count = 1;
  for (const auto& [extent, stride] : llvm::zip_equal(b.shape, b.strides))
    count *= stride == 0 ? 1 : extent;
  return count == weight.numel();
}

}  // namespace

WeightOperand::WeightOperand(const Weight& weight, const Product& product)
    : weight_(weight),
      offset_(product.weight_offset),
      is_whole_(holdsWholeWeight(product.b, weight)) {}

std::optional<WeightOperand> WeightOperand::of(const Product& product) {
  const Weight* weight = product.weight;
  if (weight == nullptr) return std::nullopt;
  // A weight owns the one that it is widened to.
  return WeightOperand(isNarrowFloat(weight->dtype()) ? *widenedWeight(*weight) : *weight, product);
}

std::shared_ptr<void> WeightOperand::inPlace() const {
  const Tensor elements = weight_.elements();
  return {elements.owner(),
          static_cast<std::byte*>(elements.data()) + offset_ * bytesOf(weight_.dtype())};
}

std::shared_ptr<void> WeightOperand::arranged(const std::string& layout, int64_t bytes,
                                              const Reorder& arrange,
                                              const Reorder& restore) const {
  std::shared_ptr<void> memory = weight_.form(fmt::format("{} from {}", layout, offset_), [&] {
    std::shared_ptr<void> made = allocateHostMemory(bytes, "a weight");
    adviseHugePages(made.get(), bytes);
    arrange(inPlace().get(), made.get());
    return made;
  });
  if (!is_whole_ || !restore) return memory;
  weight_.replaceBy([memory, restore, dtype = weight_.dtype(), shape = weight_.shape()] {
    Tensor elements = Tensor::empty(dtype, shape);
    restore(memory.get(), elements.data());
    return elements;
  });
  return memory;
}

}  // namespace fusewright::cpu
