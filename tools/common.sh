# shellcheck shell=bash
# What the scripts in this folder share. Sourcing it moves to the root of the repository.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Prints the lowest LLVM version from 19 on for which the command "$@ VERSION" succeeds.
lowest_llvm() {
  local version
  for version in {19..40}; do
    if "$@" "$version"; then
      echo "$version"
      return
    fi
  done
  return 1
}

has_llvm() {
  [[ -x /usr/bin/clang++-$1 && -d /usr/lib/llvm-$1/lib/cmake/llvm ]]
}

# Prints the folder with the headers of CUDA, NVRTC and NVTX: a toolkit's, or else that of NVIDIA's wheels.
# FUSEWRIGHT_CUDA_WHEELS=1 ignores toolkits.
cuda_include_dir() {
  local root roots=("$PWD/.deps/nvidia/cu13")
  if [[ -z ${FUSEWRIGHT_CUDA_WHEELS:-} ]]; then
    roots=(${CUDA_HOME:+"$CUDA_HOME"} /usr/local/cuda /usr "${roots[@]}")
  fi
  for root in "${roots[@]}"; do
    if [[ -f $root/include/cuda.h && -f $root/include/nvrtc.h && -d $root/include/nvtx3 ]]; then
      echo "$root/include"
      return
    fi
  done
  return 1
}

# Lists the files that match the patterns, and that git tracks or does not ignore.
project_files() {
  local file
  git ls-files --cached --others --exclude-standard -- "$@" | while read -r file; do
    if [[ -f $file ]]; then echo "$file"; fi
  done
}
