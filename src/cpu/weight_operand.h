// The second operand of a CPU's product, where it lies in a weight.
#pragma once

#include "device/product.h"
#include "support/weight.h"

namespace fusewright::cpu {

/// The graph that has the weight must outlive it.
class WeightOperand {
 public:
  /// Copies the operand's elements from one layout into another.
  using Reorder = std::function<void(const void* from, void* to)>;

  /// Gives nothing if the operand is no weight.
  static std::optional<WeightOperand> of(const Product& product);

  /// The operand's first element, in the dtype of the product.
  std::shared_ptr<void> inPlace() const;
  /// The operand in another layout of so many bytes, which is made once for each `layout`. If the
  /// operand is a whole weight and `restore` is given, the result replaces that weight.
  std::shared_ptr<void> arranged(const std::string& layout, int64_t bytes, const Reorder& arrange,
                                 const Reorder& restore) const;

 private:
  WeightOperand(const Weight& weight, const Product& product);

  const Weight& weight_;
  int64_t offset_;
  bool is_whole_;
};

}  // namespace fusewright::cpu
