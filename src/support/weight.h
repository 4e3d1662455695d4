// A tensor that belongs to a fusion, such as one of a model's parameters.
//
// A weight is often used only in another form: joined with its neighbours, converted, or in a
// library's layout. So that it is held once, such a form may *replace* it. The weight then frees
// its own elements, and keeps a function that restores them from the form. That is called only if
// something needs them after all, such as a plan with other kernels, check mode or a GPU.
//
// It is exported but not installed, and includes nothing of LLVM.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "fusewright/tensor.h"
#include "support/fork_guard.h"

namespace fusewright {

class Weight;
using WeightRef = std::shared_ptr<const Weight>;

/// All copies of a graph, and all imports of a model, share it. Its methods may be called from any
/// thread.
class FUSEWRIGHT_API Weight {
 public:
  /// Makes a row-major CPU tensor from another.
  using Conversion = std::function<Tensor(const Tensor&)>;

  /// Takes a CPU tensor, and copies it only if it is not row-major and aligned.
  explicit Weight(const Tensor& elements);

  DType dtype() const { return dtype_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  int64_t numel() const;
  /// No other weight of the process ever has this number.
  int64_t serialNumber() const { return serial_number_; }

  /// The elements, in row-major order. If they have been freed, this restores them, and they last
  /// as long as the result does.
  Tensor elements() const;

  /// The elements in another form, such as on a GPU or in a library's layout. `make` is called once
  /// for each `key`, and its result is kept.
  std::shared_ptr<void> form(const std::string& key,
                             const std::function<std::shared_ptr<void>()>& make) const;
  /// The same for a form that is a weight itself.
  WeightRef derive(const std::string& key, const std::function<Tensor()>& make) const;
  /// Derives a weight by a conversion that `undo` reverses, and has it replace this one.
  WeightRef convert(const std::string& key, const Conversion& apply, const Conversion& undo) const;

  /// Lets go of the elements, which `restore` can make again. It does nothing if they are in the
  /// user's memory, or have been replaced before. `restore` must not own this weight.
  void replaceBy(std::function<Tensor()> restore) const;

 private:
  const DType dtype_;
  const std::vector<int64_t> shape_;
  const int64_t serial_number_;

  /// Guards the next four members. A thread may take it while it holds any `forms_mutex_`.
  mutable ForkSafeMutex elements_mutex_;
  /// Empty once the weight has been replaced.
  mutable std::optional<Tensor> held_;
  mutable std::function<Tensor()> restore_;
  /// After that: the owner and the address of the elements that someone else may still hold.
  mutable std::weak_ptr<void> lent_owner_;
  mutable void* lent_data_ = nullptr;

  mutable ForkSafeMutex forms_mutex_;
  mutable std::map<std::string, std::shared_ptr<void>> forms_;
};

/// The same numbers in f32, for a weight of narrower floats, which the result replaces.
WeightRef widenedWeight(const Weight& weight);

}  // namespace fusewright
