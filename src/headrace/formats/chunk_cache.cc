#include "headrace/formats/chunk_cache.h"

#include <list>
#include <map>
#include <mutex>
#include <utility>

#include "headrace/base/fork.h"

namespace headrace {
namespace {

using Key = std::pair<uintptr_t, size_t>;

struct Entry {
  std::mutex decoding;
  ChunkRecordsPtr records;  // Guarded by `decoding`.
  size_t bytes = 0;
  std::list<Key>::iterator recency;
};

using EntryPtr = std::shared_ptr<Entry>;

class Store {
 public:
  EntryPtr find_or_add(Key key) {
    const std::lock_guard lock(mutex_);
    EntryPtr& entry = entries_[key];
    if (entry) {
      by_age_.splice(by_age_.end(), by_age_, entry->recency);
    } else {
      entry = std::make_shared<Entry>();
      entry->recency = by_age_.insert(by_age_.end(), key);
    }
    return entry;
  }

  bool holds(Key key) {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(key);
    return found != entries_.end() && found->second->bytes > 0;
  }

  void charge(Key key, const EntryPtr& entry, size_t bytes) {
    constexpr size_t kBookkeeping = 512;
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(key);
    if (found == entries_.end() || found->second != entry) return;
    entry->bytes = bytes + kBookkeeping;
    bytes_ += entry->bytes;
    while (bytes_ > capacity_ && by_age_.front() != key) erase(entries_.find(by_age_.front()));
  }

  void forget(uintptr_t file) {
    const std::lock_guard lock(mutex_);
    auto entry = entries_.lower_bound({file, 0});
    while (entry != entries_.end() && entry->first.first == file) erase(entry++);
  }

 private:
  void erase(std::map<Key, EntryPtr>::iterator entry) {
    bytes_ -= entry->second->bytes;
    by_age_.erase(entry->second->recency);
    entries_.erase(entry);
  }

  const size_t capacity_ = process_memory() / 4;
  std::mutex mutex_;
  std::map<Key, EntryPtr> entries_;
  std::list<Key> by_age_;
  size_t bytes_ = 0;
};

}  // namespace

// Asking for the store here keeps its construction, which can throw, out of the destructor.
ChunkCache::ChunkCache() { per_process<Store>(); }

ChunkCache::~ChunkCache() { per_process<Store>().forget(reinterpret_cast<uintptr_t>(this)); }

bool ChunkCache::holds(size_t chunk) const {
  return per_process<Store>().holds({reinterpret_cast<uintptr_t>(this), chunk});
}

ChunkRecordsPtr ChunkCache::get(size_t chunk, FunctionRef<riegeli::ChunkRecords()> decode) const {
  auto& store = per_process<Store>();
  const Key key{reinterpret_cast<uintptr_t>(this), chunk};
  const EntryPtr entry = store.find_or_add(key);
  const std::lock_guard lock(entry->decoding);
  if (!entry->records) {
    entry->records = std::make_shared<riegeli::ChunkRecords>(decode());
    store.charge(key, entry, entry->records->bytes());
  }
  return entry->records;
}

}  // namespace headrace
