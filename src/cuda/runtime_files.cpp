#include "cuda/runtime_files.h"

#include "lower/attention.h"

namespace fusewright {

llvm::ArrayRef<RuntimeFile> runtimeFiles() {
  static constexpr RuntimeFile files[] = {
#include "runtime_files.inc"
  };
  return files;
}

std::vector<std::string_view> runtimeFilesFor(const Kernel& kernel) {
  std::vector<std::string_view> names{"ptx.cuh", "core.cuh", "math.cuh"};
  if (llvm::any_of(kernel.variables, [](const Variable& v) {
        return v.dtype == DType::F8E4M3 || v.dtype == DType::F8E5M2;
      }))
    names.emplace_back("fp8.cuh");
  if (llvm::any_of(kernel.variables, [](const Variable& v) { return v.cover.has_value(); }))
    names.emplace_back("cover.cuh");
  if (llvm::any_of(kernel.variables, [](const Variable& v) { return isQuantized(v.dtype); }))
    names.emplace_back("packed.cuh");
  if (kernel.cluster > 1 && kernel.hasRows()) names.emplace_back("cluster.cuh");
  if (kernel.hasRows()) names.insert(names.end(), {"combiners.cuh", "row_threads.cuh"});
  if (llvm::any_of(kernel.parameters,
                   [](const Parameter& p) { return p.kind == Parameter::Kind::Random; }))
    names.emplace_back("random.cuh");
  if (!kernel.attention) return names;
  names.insert(names.end(), {"attention.cuh", "attention_rows.cuh", "attention_softmax.cuh"});
  if (kernel.attention->schedule.usesWgmma())
    names.insert(names.end(), {"hopper.cuh", "attention_dealing.cuh", "attention_loads.cuh",
                               "attention_stages.cuh", "attention_producer.cuh",
                               "attention_consumer.cuh", "attention_wgmma.cuh"});
  else
    names.emplace_back("attention_mma.cuh");
  return names;
}

}  // namespace fusewright
