#include "support/shared_library.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>

#include "support/error.h"

namespace fusewright {

SharedLibrary::SharedLibrary(const char* variable, llvm::ArrayRef<std::string> paths,
                             const std::string& what, const std::string& fix)
    : what_(what) {
  const char* chosen = std::getenv(variable);
  std::string first_error;
  for (const std::string& path :
       chosen != nullptr ? std::vector<std::string>{chosen} : paths.vec()) {
    std::string error;
    library_ = llvm::sys::DynamicLibrary::getLibrary(path.c_str(), &error);
    if (library_.isValid()) return;
    if (first_error.empty()) first_error = error;
  }
  throw DeviceError(fmt::format("cannot load {} ({}); {}, or set {} to its path", what, first_error,
                                fix, variable));
}

void* SharedLibrary::find(const char* symbol) {
  void* address = library_.getAddressOfSymbol(symbol);
  if (address == nullptr)
    throw DeviceError(fmt::format("{} lacks {}; install a newer one", what_, symbol));
  return address;
}

void SharedLibrary::openSibling(const char* symbol, const std::string& file) {
  Dl_info info{};
  dladdr(find(symbol), &info);
  llvm::sys::DynamicLibrary::getLibrary(
      std::filesystem::path(info.dli_fname).replace_filename(file).c_str());
}

}  // namespace fusewright
