// The emulator's only stream but the default one: it records its work, as a CUDA graph does.
#pragma once

#include <cstring>

#include "device/device.h"

namespace fusewright::emulator {

struct EmulatedRecording final : Recording {
  void replay(llvm::ArrayRef<Transfer> before, llvm::ArrayRef<Transfer> after,
              Stream /*stream*/) override {
    for (const auto& [to, from, bytes] : before) std::memcpy(to, from, bytes);
    for (const auto& step : work) step();
    for (const auto& [to, from, bytes] : after) std::memcpy(to, from, bytes);
  }

  std::vector<std::function<void()>> work;
};

inline void enqueue(Stream stream, std::function<void()> step) {
  if (stream == nullptr) return step();
  static_cast<EmulatedRecording*>(stream)->work.push_back(std::move(step));
}

}  // namespace fusewright::emulator
