#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <vector>

namespace headrace {

// Counts the bytes of the buffers charged to it that are still alive.
using Account = std::atomic<size_t>;

// Uninitialised, 64-byte aligned memory. Large buffers come from a process-wide pool, which spares
// the page faults of fresh memory, and return to it on destruction.
class Buffer {
 public:
  static constexpr size_t kAlignment = 64;

  explicit Buffer(size_t size, std::shared_ptr<Account> account = nullptr);
  ~Buffer();
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  char* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  size_t size_;
  char* allocation_;
  char* data_;
  std::shared_ptr<Account> account_;
};

using BufferPtr = std::shared_ptr<Buffer>;

// Whatever keeps borrowed memory alive.
using Owner = std::shared_ptr<const void>;
using Owners = std::vector<Owner>;

}  // namespace headrace
