#include "harness/process.h"

#include "llvm/ADT/SmallString.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Program.h"
#include "support/files.h"

namespace fusewright {

ScratchFolder::ScratchFolder() {
  llvm::SmallString<128> path;
  if (const std::error_code error = llvm::sys::fs::createUniqueDirectory("fusewright-test", path))
    throw std::system_error(error);
  path_ = path.str().str();
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

ProcessResult runProcess(const std::vector<std::string>& command) {
  constexpr unsigned time_limit_seconds = 300;
  const ScratchFolder folder;
  const std::string output = folder / "output";
  const std::string errors = folder / "errors";
  const std::vector<llvm::StringRef> words(command.begin(), command.end());
  std::string problem;
  const int status = llvm::sys::ExecuteAndWait(
      command[0], words, std::nullopt, {{""}, {output}, {errors}}, time_limit_seconds, 0, &problem);
  if (status == -1) return {status, "", problem};
  return {status, readFile(output), readFile(errors) + problem};
}

}  // namespace fusewright
