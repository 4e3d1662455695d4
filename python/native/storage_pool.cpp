#include "storage_pool.h"

#include <algorithm>
#include <list>
#include <utility>

#include "helpers.h"

namespace nb = nanobind;

namespace fusewright::python {
namespace {

constexpr int64_t max_pooled_bytes = int64_t{256} << 20;

struct Entry {
  nb::object storage;
  int64_t bytes = 0;
  uintptr_t address = 0;

  /// While a tensor uses a storage, PyTorch holds a reference to the storage's Python object.
  bool seemsUnused() const { return Py_REFCNT(storage.ptr()) == 1; }
  bool isReusable() const {
    return nb::cast<bool>(torchHelper("is_reusable")(storage, bytes, address));
  }
};

/// A call into Python may switch threads, so no iterator is held across one.
class StoragePool {
 public:
  nb::object take(int64_t bytes) {
    Entry entry = takeUnused(bytes);
    if (!entry.storage.is_valid()) {
      dropChanged();
      nb::object storage = torchHelper("new_storage")(bytes);
      entry = {storage, bytes, nb::cast<uintptr_t>(storage.attr("data_ptr")())};
    }
    nb::object storage = entry.storage;
    if (bytes <= max_pooled_bytes) keep(std::move(entry));
    return storage;
  }

 private:
  /// Returns an entry without a storage if no unused one fits.
  Entry takeUnused(int64_t bytes) {
    const auto fits = [bytes](const Entry& entry) {
      return entry.bytes == bytes && entry.seemsUnused();
    };
    while (true) {
      const auto found = std::ranges::find_if(entries_, fits);
      if (found == entries_.end()) return {};
      Entry entry = std::move(*found);
      entries_.erase(found);
      total_bytes_ -= bytes;
      if (entry.isReusable()) return entry;
    }
  }

  /// Drops the storages that their users have resized or moved to shared memory. Those hold more
  /// bytes than the pool has counted, or a file descriptor.
  void dropChanged() {
    std::list<Entry> entries = std::exchange(entries_, {});
    total_bytes_ = 0;
    entries.reverse();
    for (Entry& entry : entries) {
      if (!entry.seemsUnused() || entry.isReusable()) keep(std::move(entry));
    }
  }

  void keep(Entry entry) {
    total_bytes_ += entry.bytes;
    entries_.push_front(std::move(entry));
    while (total_bytes_ > max_pooled_bytes) {
      const Entry oldest = std::move(entries_.back());
      entries_.pop_back();
      total_bytes_ -= oldest.bytes;
    }
  }

  /// The most recently used first.
  std::list<Entry> entries_;
  int64_t total_bytes_ = 0;
};

}  // namespace

nb::object pooledStorage(int64_t bytes) {
  // It is never released, since the interpreter ends first.
  static auto* const pool = new StoragePool;
  return pool->take(bytes);
}

}  // namespace fusewright::python
