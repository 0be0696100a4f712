#include "headrace/io/read_ring.h"

#include <liburing.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>

#include "headrace/base/host.h"

namespace headrace {
namespace {

constexpr unsigned kEntries = 128;
using Results = std::array<int, kEntries>;

class Ring {
 public:
  Ring() {
    const char* setting = std::getenv("HEADRACE_IO_URING");
    if (!is_engine_thread() || (setting != nullptr && std::string_view(setting) == "0")) return;
    // These flags spare the kernel some locking, from Linux 6.1 on.
    constexpr unsigned kOneThread = IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN;
    is_open_ = io_uring_queue_init(kEntries, &ring_, kOneThread) == 0 ||
               io_uring_queue_init(kEntries, &ring_, 0) == 0;
  }
  ~Ring() { close(); }
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;

  bool is_open() const { return is_open_; }

  // Sets the results of those that ran. Once it returns, the kernel writes to no target.
  void read(int descriptor, std::span<const ReadRequest> requests, Results& results) {
    constexpr uint64_t kLongest = 1U << 30;
    for (size_t i = 0; i < requests.size(); ++i) {
      const auto& [extent, target] = requests[i];
      io_uring_sqe* entry = io_uring_get_sqe(&ring_);
      io_uring_prep_read(entry, descriptor, target, std::min(extent.size, kLongest), extent.offset);
      entry->rw_flags = RWF_NOWAIT;  // Or the kernel would pass it to a thread of its own.
      entry->user_data = i;
    }
    const int submitted = io_uring_submit(&ring_);
    for (int reaped = 0; reaped < submitted;) {
      io_uring_cqe* completion = nullptr;
      if (io_uring_wait_cqe(&ring_, &completion) != 0) continue;
      results[completion->user_data] = completion->res;
      io_uring_cqe_seen(&ring_, completion);
      ++reaped;
    }
    // Entries that were left behind must never run.
    if (submitted != std::ssize(requests)) close();
  }

 private:
  void close() {
    if (std::exchange(is_open_, false)) io_uring_queue_exit(&ring_);
  }

  io_uring ring_{};
  bool is_open_ = false;
};

}  // namespace

bool read_cached(int descriptor, std::span<const ReadRequest> requests,
                 FunctionRef<void(const ReadRequest&)> unread) {
  thread_local Ring ring;
  bool is_supported = true;
  for (size_t begin = 0; begin < requests.size(); begin += kEntries) {
    const auto some = requests.subspan(begin, std::min<size_t>(kEntries, requests.size() - begin));
    Results results;
    results.fill(-EAGAIN);
    if (ring.is_open() && is_supported) ring.read(descriptor, some, results);
    for (size_t i = 0; i < some.size(); ++i) {
      is_supported = is_supported && (results[i] >= 0 || results[i] == -EAGAIN);
      if (results[i] != static_cast<int64_t>(some[i].extent.size)) unread(some[i]);
    }
  }
  return is_supported;
}

}  // namespace headrace
