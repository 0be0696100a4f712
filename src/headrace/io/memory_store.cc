#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <new>

#include "headrace/base/fork.h"
#include "headrace/base/memory_left.h"
#include "headrace/io/record_store.h"

namespace headrace {
namespace {

class MemoryStore final : public RecordStore {
 public:
  MemoryStore(int64_t records, std::optional<uint64_t> limit)
      : RecordStore(records),
        limit_(limit ? *limit : memory_left().total / 2),
        minds_machine_(!limit) {}

  Found find(Records records, Workspace& /*workspace*/) const override {
    constexpr size_t kLead = 8;
    Found found{std::vector<std::string_view>(records.size()), shared_from_this()};
    const std::lock_guard lock(leaf_mutex(this));
    for (size_t i = 0; i < records.size(); ++i) {
      if (i + kLead < records.size()) __builtin_prefetch(&table_[home_of(records[i + kLead])]);
      found.strings[i] = table_[place_of(records[i])].bytes;
      __builtin_prefetch(found.strings[i].data());
    }
    return found;
  }

  std::vector<bool> holds(Records records) const override {
    std::vector<bool> held(records.size());
    const std::lock_guard lock(leaf_mutex(this));
    for (size_t i = 0; i < records.size(); ++i)
      held[i] = !table_[place_of(records[i])].bytes.empty();
    return held;
  }

  size_t keep(Records records, std::span<const std::string_view> strings, bool is_plain) override {
    std::vector<char*> copies(records.size());
    size_t refused = 0;
    {
      const std::lock_guard lock(leaf_mutex(this));
      is_plain_ &= is_plain;
      for (size_t i = 0; i < records.size(); ++i) {
        if (!table_[place_of(records[i])].bytes.empty()) continue;
        copies[i] = reserve(strings[i].size());
        refused += copies[i] == nullptr ? 1 : 0;
      }
    }
    for (size_t i = 0; i < records.size(); ++i) {
      if (copies[i] != nullptr) std::memcpy(copies[i], strings[i].data(), strings[i].size());
    }
    const std::lock_guard lock(leaf_mutex(this));
    for (size_t i = 0; i < records.size(); ++i) {
      if (copies[i] != nullptr) enter({records[i], {copies[i], strings[i].size()}});
    }
    return refused;
  }

  bool is_full() const override { return is_full_; }

  bool is_complete() const override {
    const std::lock_guard lock(leaf_mutex(this));
    return is_plain_ && entries_ == static_cast<size_t>(records());
  }

 private:
  struct Entry {
    int64_t record = 0;
    std::string_view bytes;
  };

  static constexpr size_t kEntryCost = 2 * sizeof(Entry);  // The table is about half full.
  static constexpr size_t kLeastChunk = size_t{64} << 10;
  static constexpr size_t kLargestChunk = size_t{16} << 20;

  size_t home_of(int64_t record) const {
    const auto number = static_cast<uint64_t>(record);
    if (table_.size() >= static_cast<size_t>(records())) return number;
    return number * 0x9E3779B97F4A7C15 >> (std::countl_zero(table_.size()) + 1);
  }

  size_t place_of(int64_t record) const {
    size_t place = home_of(record);
    while (!table_[place].bytes.empty() && table_[place].record != record)
      place = (place + 1) & (table_.size() - 1);
    return place;
  }

  void enter(const Entry& entry) {
    Entry& place = table_[place_of(entry.record)];
    if (place.bytes.empty()) {
      place = entry;
      ++entries_;
    }
  }

  void grow_table() {
    std::vector<Entry> old(2 * table_.size());
    old.swap(table_);
    for (const Entry& entry : old) {
      if (!entry.bytes.empty()) table_[place_of(entry.record)] = entry;
    }
  }

  // Pages count only once they are written, so a chunk's unused end costs nothing.
  bool add_chunk(size_t least) {
    const size_t size = std::max(least, std::clamp<size_t>(used_, kLeastChunk, kLargestChunk));
    if (minds_machine_) {
      const MemoryLeft memory = memory_left();
      if (memory.available < memory.total / 4 + size) return false;
    }
    free_ = chunks_.emplace_back(std::make_unique_for_overwrite<char[]>(size)).get();
    left_ = size;
    return true;
  }

  // Null if there is no room.
  char* reserve(size_t size) {
    if (is_full_) return nullptr;
    if (size + kEntryCost > limit_ - used_) {
      is_full_ = limit_ - used_ < limit_ / 64;  // One huge element must not end the caching.
      return nullptr;
    }
    try {
      const bool is_direct = table_.size() >= static_cast<size_t>(records());
      if (!is_direct && 4 * (reserved_ + 1) > 3 * table_.size()) grow_table();
      is_full_ = size > left_ && !add_chunk(size);
    } catch (const std::bad_alloc&) {
      is_full_ = true;
    }
    if (is_full_) return nullptr;
    ++reserved_;
    used_ += size + kEntryCost;
    left_ -= size;
    return std::exchange(free_, free_ + size);
  }

  const uint64_t limit_;
  const bool minds_machine_;
  std::atomic<bool> is_full_{false};

  // Guarded by the leaf mutex.
  std::vector<Entry> table_{16};
  std::vector<std::unique_ptr<char[]>> chunks_;
  char* free_ = nullptr;
  size_t left_ = 0;
  uint64_t used_ = 0;
  size_t reserved_ = 0;
  size_t entries_ = 0;
  bool is_plain_ = true;
};

}  // namespace

RecordStorePtr make_memory_store(int64_t records, std::optional<uint64_t> limit) {
  return std::make_shared<MemoryStore>(records, limit);
}

}  // namespace headrace
