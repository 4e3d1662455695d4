// Runs other programs, and gives them somewhere to write.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace fusewright {

/// A new folder, which goes with its contents when this does.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  std::string operator/(const std::string& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

struct ProcessResult {
  int status = 0;
  std::string output;
  std::string errors;
};

/// The first word is the program's path. It is stopped after five minutes.
ProcessResult runProcess(const std::vector<std::string>& command);

}  // namespace fusewright
