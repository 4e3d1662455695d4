#include "support/weight.h"

#include <atomic>

#include "support/element.h"
#include "support/host_memory.h"
#include "support/shape.h"

namespace fusewright {
namespace {

std::atomic<int64_t> weights_made = 0;

bool isAlignedRowMajor(const Tensor& tensor) {
  return hasLayout(Layout::RowMajor, tensor.shape(), tensor.strides()) &&
         reinterpret_cast<uintptr_t>(tensor.data()) % 16 == 0;
}

template <class From, class To>
Tensor withElementsCast(const Tensor& dense, DType dtype) {
  Tensor result = Tensor::empty(dtype, dense.shape());
  const auto* first = static_cast<const From*>(dense.data());
  std::transform(first, first + dense.numel(), static_cast<To*>(result.data()),
                 [](From element) { return castElement<To>(element); });
  return result;
}

}  // namespace

Weight::Weight(const Tensor& elements)
    : dtype_(elements.dtype()),
      shape_(elements.shape()),
      serial_number_(weights_made++),
      held_(isAlignedRowMajor(elements) ? elements : copyOf(elements)) {}

int64_t Weight::numel() const {
  return numelOf(shape_);
}

Tensor Weight::elements() const {
  const std::scoped_lock lock(elements_mutex_);
  if (held_) return *held_;
  if (std::shared_ptr<void> owner = lent_owner_.lock())
    return {lent_data_,   dtype_,          shape_, stridesOf(Layout::RowMajor, shape_),
            Place::cpu(), std::move(owner)};
  Tensor restored = restore_();
  lent_owner_ = restored.owner();
  lent_data_ = restored.data();
  return restored;
}

std::shared_ptr<void> Weight::form(const std::string& key,
                                   const std::function<std::shared_ptr<void>()>& make) const {
  const std::scoped_lock lock(forms_mutex_);
  std::shared_ptr<void>& known = forms_[key];
  if (!known) known = make();
  return known;
}

WeightRef Weight::derive(const std::string& key, const std::function<Tensor()>& make) const {
  return std::static_pointer_cast<const Weight>(
      form(key, [&] { return std::make_shared<Weight>(make()); }));
}

WeightRef Weight::convert(const std::string& key, const Conversion& apply,
                          const Conversion& undo) const {
  WeightRef converted = derive(key, [&] { return apply(elements()); });
  replaceBy([converted, undo] { return undo(converted->elements()); });
  return converted;
}

void Weight::replaceBy(std::function<Tensor()> restore) const {
  const std::scoped_lock lock(elements_mutex_);
  // Freeing a user's tensor would run the user's code, which no lock of the library may do.
  if (!held_ || !isHostMemory(held_->owner())) return;
  restore_ = std::move(restore);
  lent_owner_ = held_->owner();
  lent_data_ = held_->data();
  held_.reset();
}

WeightRef widenedWeight(const Weight& weight) {
  const DType dtype = weight.dtype();
  return visitDType(dtype, [&]<class Narrow>(Narrow) {
    return weight.convert(
        "f32",
        [](const Tensor& narrow) { return withElementsCast<Narrow, float>(narrow, DType::F32); },
        [dtype](const Tensor& wide) { return withElementsCast<float, Narrow>(wide, dtype); });
  });
}

}  // namespace fusewright
