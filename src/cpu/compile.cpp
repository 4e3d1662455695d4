#include "cpu/compile.h"

#include "llvm/ADT/SmallString.h"
#include "llvm/Analysis/TargetTransformInfo.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/Transforms/InstCombine/InstCombine.h"
#include "llvm/Transforms/Scalar.h"
#include "llvm/Transforms/Utils.h"
#include "support/error.h"

namespace fusewright::cpu {
namespace {

/// The code has its loops and vectors already, so a few passes do what -O2 would in far more time.
void addOptimizations(llvm::legacy::PassManager& passes) {
  passes.add(llvm::createPromoteMemoryToRegisterPass());
  passes.add(llvm::createEarlyCSEPass());
  passes.add(llvm::createInstructionCombiningPass());
  passes.add(llvm::createCFGSimplificationPass());
  passes.add(llvm::createLICMPass());
}

}  // namespace

std::string compile(Code& code, const std::string& name, Output output) {
  const std::unique_ptr<llvm::TargetMachine> machine = code.target().makeMachine();
  llvm::Module& module = code.module();
  module.begin()->setName(name);
  module.setTargetTriple(machine->getTargetTriple().str());
  module.setDataLayout(machine->createDataLayout());

  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream out(bytes);
  llvm::legacy::PassManager passes;
  passes.add(llvm::createTargetTransformInfoWrapperPass(machine->getTargetIRAnalysis()));
  addOptimizations(passes);
  if (output != Output::Ir) {
    const bool fails = machine->addPassesToEmitFile(passes, out, nullptr,
                                                    output == Output::Object
                                                        ? llvm::CodeGenFileType::ObjectFile
                                                        : llvm::CodeGenFileType::AssemblyFile);
    FW_INVARIANT(!fails, "LLVM cannot write code for {}", code.target().name);
  }
  passes.run(module);
  if (output == Output::Ir) out << module;
  return std::string(bytes);
}

}  // namespace fusewright::cpu
