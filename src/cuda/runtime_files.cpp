#include "cuda/runtime_files.h"

namespace fusewright {

llvm::ArrayRef<RuntimeFile> runtimeFiles() {
  static constexpr RuntimeFile files[] = {
#include "runtime_files.inc"
  };
  return files;
}

std::vector<std::string_view> runtimeFilesFor(const Kernel& kernel) {
  const auto has_variable = [&](auto test) { return llvm::any_of(kernel.variables, test); };
  std::vector<std::string_view> names{"ptx.cuh", "core.cuh", "math.cuh"};
  if (has_variable(
          [](const Variable& v) { return v.dtype == DType::F8E4M3 || v.dtype == DType::F8E5M2; }))
    names.emplace_back("fp8.cuh");
  if (has_variable([](const Variable& v) { return v.combiner.has_value(); }))
    names.emplace_back("combiners.cuh");
  if (kernel.row_threads.count > 1) names.emplace_back("block_reduce.cuh");
  if (llvm::any_of(kernel.parameters,
                   [](const Parameter& p) { return p.kind == Parameter::Kind::Random; }))
    names.emplace_back("random.cuh");
  return names;
}

}  // namespace fusewright
