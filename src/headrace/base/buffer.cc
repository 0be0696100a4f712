#include "headrace/base/buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <new>
#include <utility>

#include "headrace/base/fork.h"
#include "headrace/base/settings.h"

namespace headrace {
namespace {

[[maybe_unused]] constexpr size_t kSmallestPooled = size_t{32} << 10;
constexpr size_t kHugePage = size_t{2} << 20;

// Rounds up to one of eight sizes for each power of two, so that similar requests share buffers.
size_t size_class(size_t size) {
  if (size > SIZE_MAX / 4) throw std::bad_alloc();
  const size_t step = std::bit_floor(size) / 8;
  return (size + step - 1) / step * step;
}

class BufferPool {
 public:
  char* take(size_t size) {
    {
      const std::lock_guard lock(leaf_mutex(this));
      // The most recently returned buffer is the likeliest to be in the processor's cache.
      const auto found = std::find_if(idle_.rbegin(), idle_.rend(),
                                      [size](const Mapping& idle) { return idle.size == size; });
      if (found != idle_.rend()) {
        char* data = found->data;
        idle_.erase(std::next(found).base());
        idle_bytes_ -= size;
        return data;
      }
    }
    void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) throw std::bad_alloc();
    if (size >= kHugePage) madvise(data, size, MADV_HUGEPAGE);
    return static_cast<char*>(data);
  }

  void give_back(char* data, size_t size) {
    std::vector<Mapping> surplus;
    if (size > most_idle_bytes_) {
      surplus.push_back({data, size});
    } else {
      const std::lock_guard lock(leaf_mutex(this));
      idle_.push_back({data, size});
      idle_bytes_ += size;
      while (idle_bytes_ > most_idle_bytes_ || idle_.size() > kMostIdle) {
        surplus.push_back(idle_.front());
        idle_bytes_ -= idle_.front().size;
        idle_.erase(idle_.begin());
      }
    }
    for (const Mapping& mapping : surplus) munmap(mapping.data, mapping.size);
  }

 private:
  struct Mapping {
    char* data;
    size_t size;
  };

  static constexpr size_t kMostIdle = 512;

  const size_t most_idle_bytes_ = process_memory() / 4;
  std::vector<Mapping> idle_;  // Oldest first.
  size_t idle_bytes_ = 0;
};

BufferPool& buffer_pool() {
  static auto* const pool = new BufferPool;
  return *pool;
}

// AddressSanitizer sees overruns and late uses only in memory that comes from its own allocator.
bool is_pooled([[maybe_unused]] size_t size) {
#if defined(__SANITIZE_ADDRESS__) || defined(FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION)
  return size > SIZE_MAX / 4;
#else
  return size >= kSmallestPooled;
#endif
}

}  // namespace

Buffer::Buffer(size_t size, std::shared_ptr<Account> account)
    : size_(size),
      allocation_(is_pooled(size) ? buffer_pool().take(size_class(size))
                                  : new char[size + kAlignment - 1]),
      data_(allocation_ + -reinterpret_cast<uintptr_t>(allocation_) % kAlignment),
      account_(std::move(account)) {
  if (account_) *account_ += size_;
}

Buffer::~Buffer() {
  if (account_) *account_ -= size_;
  if (is_pooled(size_)) {
    buffer_pool().give_back(allocation_, size_class(size_));
  } else {
    delete[] allocation_;
  }
}

}  // namespace headrace
