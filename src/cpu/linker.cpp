#include "cpu/linker.h"

#include "cpu/threads.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "support/error.h"
#include "support/shared_library.h"

namespace fusewright::cpu {
namespace {

namespace orc = llvm::orc;

template <class T>
T checked(llvm::Expected<T> result) {
  if (!result) throw DeviceError("cannot load a kernel: " + llvm::toString(result.takeError()));
  return std::move(*result);
}

orc::ExecutorSymbolDef symbolAt(void* address) {
  return {orc::ExecutorAddr::fromPtr(address), llvm::JITSymbolFlags::Exported};
}

void* findInSleef(const std::string& name) {
  static SharedLibrary sleef("FUSEWRIGHT_SLEEF", {"libsleef.so.3"}, "SLEEF", "install libsleef3");
  return sleef.find(name.c_str());
}

/// What a kernel calls that the process does not export.
class OwnFunctions final : public orc::DefinitionGenerator {
 public:
  llvm::Error tryToGenerate(orc::LookupState& /*state*/, orc::LookupKind /*kind*/,
                            orc::JITDylib& library, orc::JITDylibLookupFlags /*flags*/,
                            const orc::SymbolLookupSet& wanted) override {
    orc::SymbolMap found;
    try {
      for (const auto& [name, flags] : wanted) {
        if (*name == scratch_function)
          found[name] = symbolAt(reinterpret_cast<void*>(scratchMemory));
        if ((*name).starts_with("Sleef_")) found[name] = symbolAt(findInSleef((*name).str()));
      }
    } catch (const DeviceError& error) {
      // LLVM is built without exceptions.
      return llvm::createStringError(error.what());
    }
    return found.empty() ? llvm::Error::success() : library.define(orc::absoluteSymbols(found));
  }
};

/// ORC reports the cause of a failure apart from the failure itself.
thread_local std::string cause;

orc::LLJIT& jit() {
  // It is never destroyed, since other threads may run kernels until the process ends.
  static orc::LLJIT* const instance = [] {
    auto made = checked(orc::LLJITBuilder().setPlatformSetUp(orc::setUpInactivePlatform).create());
    made->getMainJITDylib().addGenerator(std::make_unique<OwnFunctions>());
    made->getExecutionSession().setErrorReporter(
        [](llvm::Error error) { cause = llvm::toString(std::move(error)); });
    return made.release();
  }();
  return *instance;
}

}  // namespace

std::shared_ptr<void> link(const std::string& object, const std::string& function) {
  const orc::ResourceTrackerSP tracker = jit().getMainJITDylib().createResourceTracker();
  llvm::cantFail(jit().addObjectFile(tracker, llvm::MemoryBuffer::getMemBufferCopy(object)));
  cause.clear();
  llvm::Expected<orc::ExecutorAddr> address = jit().lookup(function);
  if (!address && !cause.empty()) {
    llvm::consumeError(address.takeError());
    throw DeviceError(cause);
  }
  return {checked(std::move(address)).toPtr<void*>(),
          [tracker](void*) { llvm::consumeError(tracker->remove()); }};
}

}  // namespace fusewright::cpu
