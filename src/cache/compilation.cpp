#include "cache/compilation.h"

#include "cache/disk_cache.h"
#include "cache/progress.h"
#include "cache/tally.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/Threading.h"
#include "support/library_thread.h"

namespace fusewright {
namespace {

struct Job {
  size_t number;
  Compilation::Compile compile;
};

/// `work` must not throw. LLVM's pool would end the process if it could not start a thread.
void inParallel(size_t count, llvm::function_ref<void(size_t)> work) {
  std::atomic<size_t> next = 0;
  const size_t cores = llvm::hardware_concurrency().compute_thread_count();
  runOnThreads(std::min(count, cores), [&] {
    for (size_t number = next++; number < count; number = next++) work(number);
  });
}

bool deliverFromDisk(const DiskCache& disk, const Compilation& compilation, size_t number,
                     const Recipient& recipient) {
  std::optional<Binary> binary = compilation.suits_disk ? disk.find(compilation.key) : std::nullopt;
  if (!binary) return false;
  try {
    recipient.take(number, std::move(*binary));
  } catch (const DeviceError&) {
    return false;
  }
  ++tally.disk_hits;
  return true;
}

Binary compileCounted(const Compilation::Compile& compile) {
  const auto start = std::chrono::steady_clock::now();
  Binary binary = compile();
  tally.compile_nanoseconds +=
      std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
  ++tally.kernels_compiled;
  return binary;
}

}  // namespace

void makeEach(llvm::ArrayRef<const Compilation*> compilations, const Recipient& recipient) {
  if (compilations.empty()) return;
  const DiskCache disk = DiskCache::fromEnvironment();
  std::vector<Job> jobs;
  for (size_t number = 0; number < compilations.size(); ++number) {
    try {
      throwIfCancelled();
      if (!deliverFromDisk(disk, *compilations[number], number, recipient))
        jobs.push_back({number, compilations[number]->emit()});
    } catch (...) {
      recipient.fail(number, std::current_exception());
    }
  }
  if (jobs.empty()) return;

  Progress progress(jobs.size());
  inParallel(jobs.size(), [&](size_t job) {
    const size_t number = jobs[job].number;
    try {
      throwIfCancelled();
      Binary binary = compileCounted(std::exchange(jobs[job].compile, nullptr));
      if (compilations[number]->suits_disk) disk.store(compilations[number]->key, binary);
      recipient.take(number, std::move(binary));
    } catch (...) {
      recipient.fail(number, std::current_exception());
    }
    progress.advance();
  });
}

std::vector<Binary> makeBinaries(llvm::ArrayRef<Compilation> compilations) {
  llvm::StringMap<size_t> numbers;
  std::vector<const Compilation*> distinct;
  for (const Compilation& compilation : compilations) {
    if (numbers.try_emplace(compilation.key, distinct.size()).second)
      distinct.push_back(&compilation);
  }
  std::vector<Binary> made(distinct.size());
  std::vector<std::exception_ptr> errors(distinct.size());
  makeEach(distinct, {[&](size_t number, Binary binary) { made[number] = std::move(binary); },
                      [&](size_t number, std::exception_ptr error) { errors[number] = error; }});

  std::vector<Binary> binaries;
  for (const Compilation& compilation : compilations) {
    const size_t number = numbers.at(compilation.key);
    if (errors[number]) std::rethrow_exception(errors[number]);
    binaries.push_back(made[number]);
  }
  return binaries;
}

}  // namespace fusewright
