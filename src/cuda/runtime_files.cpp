#include "cuda/runtime_files.h"

#include "cuda/main_loops.h"
#include "ir/contraction.h"
#include "lower/matmul_program.h"
#include "lower/record_stores.h"

namespace fusewright {

llvm::ArrayRef<RuntimeFile> runtimeFiles() {
  static constexpr RuntimeFile files[] = {
#include "runtime_files.inc"
  };
  return files;
}

std::vector<std::string_view> runtimeFilesFor(const Kernel& kernel) {
  std::vector<std::string_view> names{"ptx.cuh", "core.cuh", "math.cuh"};
  const auto is_float8 = [](const auto& typed) { return isFloat8(typed.dtype); };
  if (llvm::any_of(kernel.variables, is_float8) || llvm::any_of(kernel.parameters, is_float8))
    names.emplace_back("fp8.cuh");
  if (llvm::any_of(kernel.variables, [](const Variable& v) { return v.cover.has_value(); }))
    names.emplace_back("cover.cuh");
  if (llvm::any_of(kernel.variables, [](const Variable& v) { return isQuantized(v.dtype); }))
    names.emplace_back("packed.cuh");
  if (llvm::any_of(kernel.variables, [](const Variable& v) { return v.row.cluster > 1; }))
    names.emplace_back("cluster.cuh");
  if (storesByWarp(kernel)) names.emplace_back("records.cuh");
  if (kernel.hasRows()) names.insert(names.end(), {"combiners.cuh", "row_threads.cuh"});
  if (llvm::any_of(kernel.statements,
                   [](const Statement& s) { return s.kind == Statement::Kind::Sort; }))
    names.emplace_back("sort.cuh");
  if (llvm::any_of(kernel.parameters,
                   [](const Parameter& p) { return p.kind == Parameter::Kind::Random; }))
    names.emplace_back("random.cuh");
  if (const std::optional<MainLoop> main_loop = mainLoopOf(kernel))
    llvm::append_range(names, runtimeFilesOf(*main_loop));
  if (kernel.matmul_program && kernel.matmul_program->matmul.groups)
    names.emplace_back("tiles/matmul_groups.cuh");
  if (kernel.matmul_program && kernel.matmul_program->matmul.left_scales)
    names.emplace_back("tiles/matmul_scales.cuh");
  return names;
}

}  // namespace fusewright
