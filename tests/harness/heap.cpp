#include "harness/heap.h"

#include <cstdlib>
#include <new>

void* operator new(size_t bytes) {
  using fusewright::heap;
  void* memory = ++heap.allocations == heap.failing ? nullptr : std::malloc(bytes);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

void operator delete(void* memory) noexcept {
  std::free(memory);
}

void operator delete(void* memory, size_t /*bytes*/) noexcept {
  std::free(memory);
}
