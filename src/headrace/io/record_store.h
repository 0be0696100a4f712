#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/base/workspace.h"

namespace headrace {

// Keeps a string of bytes, never empty, for some of the records 0..records(). Once it is full it
// keeps what it has. Any thread may call it, and so may a forked child. It reports trouble by
// finding or keeping less, not by throwing.
class RecordStore : public std::enable_shared_from_this<RecordStore> {
 public:
  using Records = std::span<const int64_t>;

  struct Found {
    std::vector<std::string_view> strings;  // Empty for a record that is not there.
    Owner owner;
    size_t damaged = 0;
  };

  explicit RecordStore(int64_t records) : records_(records) {}
  virtual ~RecordStore() = default;

  int64_t records() const { return records_; }

  virtual Found find(Records records, Workspace& workspace) const = 0;

  // Cheaper than find(), and blind to damage.
  virtual std::vector<bool> holds(Records records) const = 0;

  // Whether the first call was given the same number, which must not be zero.
  bool is_first_layout(uint64_t layout) {
    uint64_t first = 0;
    return first_layout_.compare_exchange_strong(first, layout) || first == layout;
  }

  // Returns how many found no room. `is_plain` is false if one of them needs the host.
  virtual size_t keep(Records records, std::span<const std::string_view> strings,
                      bool is_plain) = 0;

  // Whether keep() is no longer worth calling.
  virtual bool is_full() const { return false; }

  // Whether it will find every record from now on, and all are plain.
  virtual bool is_complete() const { return false; }

 private:
  const int64_t records_;
  std::atomic<uint64_t> first_layout_{0};
};

using RecordStorePtr = std::shared_ptr<RecordStore>;

// Without a limit it takes up to half of the memory, and stops when under a quarter is left.
RecordStorePtr make_memory_store(int64_t records, std::optional<uint64_t> limit);

// One file in `folder`, for all processes that give the same `name`. The limit covers all such
// files there; without one, it stops when the disk is nearly full. docs/caching.md has the layout.
// Throws a SystemError if the file cannot be opened.
RecordStorePtr make_disk_store(int64_t records, std::optional<uint64_t> limit,
                               const std::string& folder, const std::string& name);

}  // namespace headrace
