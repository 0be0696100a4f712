#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "headrace/io/file.h"

// Files wherever they lie: at a path, or at a URL.
namespace headrace {

// Whether it starts with a scheme, as `gs://` and `simplecache::s3://` do.
bool is_url(std::string_view name);

// A URL's `absolute` may begin with options for the store, ended by a null character. They can hold
// secrets, so this is the part that may be stored.
std::string_view without_options(const FilePath& path);

inline bool is_remote(const FilePath& path) { return is_url(without_options(path)); }

FilePtr open_file(FilePath path);

// The same file, for a reader that goes from front to back: a remote one is fetched ahead of it.
FilePtr read_in_order(FilePtr file);

// Calls `open` for 0..count, on the pool, or on many threads of its own if the calls wait for
// remote files. Answers interruptions, and rethrows one of the exceptions.
void open_each(size_t count, bool remote, FunctionRef<void(size_t)> open);

class Transfer;
using TransferPtr = std::shared_ptr<Transfer>;

// Remote bytes on their way. For as long as it lives, reads of those bytes are served from it.
class Fetches {
 public:
  Fetches() = default;

  // Starts what `announce` passes to File::will_read on this thread.
  explicit Fetches(FunctionRef<void()> announce);

  // For will_read: where this thread's transfers go. Null outside the constructor.
  static Fetches* collecting();
  void add(TransferPtr transfer) { transfers_.push_back(std::move(transfer)); }
  void keep(FilePtr file) { files_.push_back(std::move(file)); }

  // For a local file, whose bytes the kernel fetches and holds.
  void count_local(size_t bytes) {
    ++local_requests_;
    local_bytes_ += bytes;
  }

  size_t requests() const { return transfers_.size() + local_requests_; }
  size_t bytes() const;

  // Until all have ended. Their errors are left to the reads.
  void wait() const;

 private:
  std::vector<TransferPtr> transfers_;
  std::vector<FilePtr> files_;
  size_t local_requests_ = 0;
  size_t local_bytes_ = 0;
};

}  // namespace headrace
