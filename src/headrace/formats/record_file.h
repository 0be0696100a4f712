#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "headrace/base/workspace.h"

namespace headrace {

// Record numbers within one file: ascending, in range, and perhaps repeated.
using RecordNumbers = std::span<const int64_t>;

// Random access to a file of records. Safe for any number of threads.
class RecordFile {
 public:
  virtual ~RecordFile() = default;

  // Points `records[i]` at record `numbers[i]`, in `arena`, after verifying its checksums. Damage
  // is a DataError that names the file and a record among those asked for.
  virtual void read(RecordNumbers numbers, std::span<std::string_view> records,
                    Arena& arena) const = 0;

  // Starts fetching the records from slow storage.
  virtual void will_read(RecordNumbers numbers) const = 0;

  int64_t count() const { return count_; }

  // About what one record takes in an arena.
  size_t mean_record_bytes() const { return count_ == 0 ? 0 : total_bytes_ / count_; }

 protected:
  void set_size(int64_t count, uint64_t total_bytes) {
    count_ = count;
    total_bytes_ = total_bytes;
  }

 private:
  int64_t count_ = 0;
  uint64_t total_bytes_ = 0;
};

using RecordFilePtr = std::shared_ptr<const RecordFile>;

// Writes a file of records, which appears under its name only once close() has succeeded. After an
// error the writer must be dropped. For one thread at a time.
class RecordWriter {
 public:
  virtual ~RecordWriter() = default;
  virtual void write(std::string_view record) = 0;
  virtual void close() = 0;
};

}  // namespace headrace
