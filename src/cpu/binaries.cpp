#include "cpu/binaries.h"

#include "cache/digest.h"
#include "cpu/compile.h"
#include "cpu/emit.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Config/llvm-config.h"
#include "support/library_thread.h"

namespace fusewright::cpu {

std::vector<Compilation> cpuCompilations(llvm::ArrayRef<KernelGroup> launches,
                                         const Target& target) {
  constexpr const char* symbol = "kernel";
  std::vector<Compilation> compilations;
  llvm::StringMap<std::shared_ptr<Code>> distinct;
  for (const KernelGroup& launch : launches) {
    throwIfCancelled();
    std::shared_ptr<Code> code = emitLlvm(launch, target);
    // The build hashes the sources that choose LLVM's passes and options.
    std::string key = digestOf({LLVM_VERSION_STRING, LLVM_HOST_TRIPLE, FUSEWRIGHT_PASSES_HASH,
                                target.name, target.features, code->finish()});
    // Each Code owns an LLVM context, so the many equal kernels of a model share one Code.
    code = distinct.try_emplace(key, code).first->second;
    auto make = [code] { return Binary{symbol, compile(*code, symbol, Output::Object)}; };
    compilations.push_back({std::move(key), [make] { return make; }});
  }
  return compilations;
}

std::vector<Binary> compileForCpu(llvm::ArrayRef<KernelGroup> launches, const Target& target) {
  return makeBinaries(cpuCompilations(launches, target));
}

}  // namespace fusewright::cpu
