#include "schedule/thin_info.h"

#include "schedule/runtime_info.h"

namespace fusewright {
namespace {

constexpr size_t max_thin_products = 2;
/// A word holds 16 weights of 2 bits.
constexpr int64_t max_fields = 16;

/// Finds the products, if they are all that the space reduces, and have the same activations.
std::optional<ThinInfo> findThinProducts(const IterationSpace& space) {
  ThinInfo info;
  for (const auto& [id, sum] : llvm::enumerate(space.operations)) {
    if (!sum.isCollective()) continue;
    const Operation& terms = space.operations[sum.operands[0]];
    if (sum.multiplied_in == DType::F32 || !terms.is(Op::Mul)) return std::nullopt;
    const auto points = [&](int side) {
      return space.points(space.operations[terms.operands[side]].axes);
    };
    const int wide = points(0) > points(1) ? 0 : 1;
    if (!info.products.empty() && terms.operands[1 - wide] != info.activations) return std::nullopt;
    info.products.push_back({static_cast<int>(id), terms.operands[wide]});
    info.activations = terms.operands[1 - wide];
    info.operand_type = sum.multiplied_in;
  }
  if (info.products.empty() || info.products.size() > max_thin_products) return std::nullopt;
  return info;
}

/// Whether all products have the same axes, and each store has one element for each of their sums.
bool storesOnlySums(const IterationSpace& space, const ThinInfo& info) {
  const Operation& first = space.operations[info.products[0].sum];
  const Dependencies weight_axes = space.operations[info.products[0].weights].axes;
  const auto is_alike = [&](const ThinInfo::Product& product) {
    const Operation& sum = space.operations[product.sum];
    return sum.along == first.along && sum.multiplied_in == first.multiplied_in &&
           space.operations[product.weights].axes == weight_axes;
  };
  const Dependencies kept = space.allAxes() & ~first.along;
  const auto is_other_store = [&](const Operation& operation) {
    return operation.kind == Operation::Kind::Store &&
           (operation.axes != kept || operation.isIndirect() || operation.accumulates ||
            space.buffers[operation.buffer].packed);
  };
  const std::vector<int> rounds = space.rounds();
  const auto needs_a_sum = [&](const ThinInfo::Product& product) {
    return rounds[space.operations[product.sum].operands[0]] > 0;
  };
  return first.along != 0 && first.axes == kept && llvm::all_of(info.products, is_alike) &&
         llvm::none_of(space.operations, is_other_store) &&
         llvm::none_of(info.products, needs_a_sum);
}

/// The summed axes follow the layout of the largest load that runs along them.
void assignSummedAxes(const IterationSpace& space, const RuntimeInfo& runtime, ThinInfo& info) {
  const Dependencies summed = space.operations[info.products[0].sum].along;
  const AccessInfo* largest = nullptr;
  for (const AccessInfo& access : runtime.accesses) {
    if ((access.axes & summed) != 0 && (largest == nullptr || access.bytes > largest->bytes))
      largest = &access;
  }
  for (const int axis : runtime.axesIn(summed)) {
    const bool is_field = largest != nullptr && largest->strides[axis] == 0 &&
                          (largest->irregular & bit(axis)) == 0 &&
                          !space.axes[axis].extent.varies() &&
                          runtime.points(info.field_axes) * runtime.extents[axis] <= max_fields;
    (is_field ? info.field_axes : info.vector_axes).push_back(axis);
  }
  if (largest == nullptr) return;
  // Weights that lie far apart along K load one by one. A vector of them still shares its scales,
  // and meets a wide load of the activations.
  const int contiguous = runtime.vectorWidth(*largest, info.vector_axes);
  info.widest_vector = contiguous > 1 ? contiguous : max_access_bytes / bytesOf(info.operand_type);
  while (!alwaysDivides(info.widest_vector, space.length(info.vector_axes)))
    info.widest_vector /= 2;
}

}  // namespace

std::optional<ThinInfo> describeThinMatmul(const IterationSpace& space,
                                           const RuntimeInfo& runtime) {
  std::optional<ThinInfo> info = findThinProducts(space);
  if (!info || space.matmul || !storesOnlySums(space, *info)) return std::nullopt;
  const Dependencies kept = space.operations[info->products[0].sum].axes;
  const Dependencies of_weights = space.operations[info->products[0].weights].axes;
  const Dependencies of_activations = space.operations[info->activations].axes;
  info->batch_axes = runtime.axesIn(kept & of_weights & of_activations);
  info->row_axes = runtime.axesIn(kept & ~of_activations);
  info->column_axes = runtime.axesIn(kept & ~of_weights);
  assignSummedAxes(space, runtime, *info);
  return info;
}

}  // namespace fusewright
