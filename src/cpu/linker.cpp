#include "cpu/linker.h"

#include <mutex>

#include "cpu/amx_setup.h"
#include "cpu/sleef.h"
#include "cpu/sort_keys.h"
#include "cpu/threads.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "llvm/TargetParser/Host.h"
#include "support/error.h"
#include "support/fork_guard.h"

namespace fusewright::cpu {
namespace {

namespace orc = llvm::orc;

void check(llvm::Error error) {
  if (error) throw DeviceError("cannot load a kernel: " + llvm::toString(std::move(error)));
}

template <class T>
T checked(llvm::Expected<T> result) {
  check(result.takeError());
  return std::move(*result);
}

orc::ExecutorSymbolDef symbolAt(void* address) {
  return {orc::ExecutorAddr::fromPtr(address), llvm::JITSymbolFlags::Exported};
}

orc::ExecutorSymbolDef permittedAmxConfiguration() {
  if (!requestAmx()) {
    throw DeviceError(
        "a kernel uses AMX, which the operating system does not allow in this process; compile it "
        "with FUSEWRIGHT_CPU_BF16=f32");
  }
  return symbolAt(reinterpret_cast<void*>(amxConfiguration));
}

/// Resolves the symbols that kernels call and that the process does not export.
class KernelSymbols final : public orc::DefinitionGenerator {
 public:
  llvm::Error tryToGenerate(orc::LookupState& /*state*/, orc::LookupKind /*kind*/,
                            orc::JITDylib& library, orc::JITDylibLookupFlags /*flags*/,
                            const orc::SymbolLookupSet& wanted) override {
    orc::SymbolMap found;
    try {
      for (const auto& [name, flags] : wanted) {
        if (*name == scratch_function)
          found[name] = symbolAt(reinterpret_cast<void*>(scratchMemory));
        if (*name == sort_i32_function) found[name] = symbolAt(reinterpret_cast<void*>(sortI32));
        if (*name == sort_i64_function) found[name] = symbolAt(reinterpret_cast<void*>(sortI64));
        if (*name == amx_configuration_function) found[name] = permittedAmxConfiguration();
        if ((*name).starts_with("Sleef_")) found[name] = symbolAt(findInSleef((*name).str()));
      }
    } catch (const DeviceError& error) {
      // LLVM is built without exceptions, so none may pass through it.
      return llvm::createStringError(error.what());
    }
    return found.empty() ? llvm::Error::success() : library.define(orc::absoluteSymbols(found));
  }
};

/// ORC reports the cause of a failure to a callback, and not in the error that it returns.
thread_local std::string cause;

orc::LLJIT& jit() {
  // It is never destroyed, since other threads may run kernels until the process ends.
  static orc::LLJIT* const instance = [] {
    // It only links, so it need not spend time on finding the chip's features.
    const orc::JITTargetMachineBuilder any_chip{llvm::Triple(llvm::sys::getProcessTriple())};
    auto made = checked(orc::LLJITBuilder()
                            .setJITTargetMachineBuilder(any_chip)
                            .setPlatformSetUp(orc::setUpInactivePlatform)
                            .create());
    made->getMainJITDylib().addGenerator(std::make_unique<KernelSymbols>());
    made->getExecutionSession().setErrorReporter(
        [](llvm::Error error) { cause = llvm::toString(std::move(error)); });
    return made.release();
  }();
  return *instance;
}

/// Only one thread links at a time. Otherwise ORC might finish one thread's lookup on another,
/// whose `cause` would then get the error.
ForkSafeMutex linking;

/// Each object has a library of its own, so that their names cannot clash.
std::shared_ptr<orc::JITDylib> newLibrary() {
  static std::atomic<int64_t> libraries = 0;
  orc::ExecutionSession& session = jit().getExecutionSession();
  return {&session.createBareJITDylib(std::to_string(libraries++)), [&session](orc::JITDylib* old) {
            const std::scoped_lock lock(linking);
            llvm::consumeError(session.removeJITDylib(*old));
          }};
}

}  // namespace

std::shared_ptr<void> link(const std::string& object, const std::string& function) {
  const std::shared_ptr<orc::JITDylib> library = newLibrary();
  const std::scoped_lock lock(linking);
  library->addToLinkOrder(jit().getMainJITDylib());
  library->addToLinkOrder(jit().defaultLinkOrder());
  check(jit().addObjectFile(*library, llvm::MemoryBuffer::getMemBufferCopy(object)));
  cause.clear();
  llvm::Expected<orc::ExecutorAddr> address = jit().lookup(*library, function);
  if (!address && !cause.empty()) {
    llvm::consumeError(address.takeError());
    throw DeviceError(cause);
  }
  return {library, checked(std::move(address)).toPtr<void*>()};
}

}  // namespace fusewright::cpu
