// The CLI's commands. Each returns the exit status.
#pragma once

#include <string>
#include <vector>

#include "tooling/tooling.h"

namespace fusewright::cli {

constexpr int exit_failed = 1;
constexpr int exit_bad_input = 2;

struct Options {
  std::vector<std::string> files;
  std::string device = "auto";
  /// Each is NAME=VALUE.
  std::vector<std::string> inputs;
  std::vector<std::string> sizes;
  uint64_t seed = 0;
  std::string output;
  std::string arch;
  std::string emit;
  bool batch_invariant = false;
  bool in_place_cache = false;
  bool check = false;
  bool clear = false;
  bool json = false;
  bool html = false;
  bool time_kernels = false;
  bool tune = false;
  bool write = false;
};

/// The values that --emit takes, in the order of the compiler's stages.
std::vector<std::string> emitNames();

int runCommand(const Options& options);
int compileCommand(const Options& options);
int explainCommand(const Options& options);
int benchCommand(const Options& options);
int formatCommand(const Options& options);
int cacheCommand(const Options& options);
int devicesCommand(const Options& options);

}  // namespace fusewright::cli
