#include "headrace/io/storage.h"

#include <algorithm>
#include <cctype>
#include <system_error>
#include <utility>

#include "headrace/base/host.h"
#include "headrace/io/local_file.h"
#include "headrace/io/remote_file.h"
#include "headrace/io/transfer.h"

namespace headrace {
namespace {

thread_local Fetches* collector = nullptr;

// The calls of one open_each(), shared among threads that mostly wait.
class Openings {
 public:
  Openings(size_t count, FunctionRef<void(size_t)> open) : count_(count), open_(open) {}

  void run() {
    constexpr size_t kMostThreads = 64;
    std::unique_lock lock(mutex_);
    try {
      for (; running_ < std::min(count_, kMostThreads); ++running_)
        spawn_native("headrace-open", [this] { take_part(); });
    } catch (const std::system_error&) {
      if (running_ == 0) throw;  // Otherwise the threads that exist will do.
    }
    const auto ended = [this] { return running_ == 0; };
    try {
      wait_for_store(lock, changed_, ended);
    } catch (...) {
      stop_ = true;
      lock.lock();
      wait_idly(lock, changed_, ended);
      throw;
    }
    if (error_) std::rethrow_exception(error_);
  }

 private:
  void take_part() {
    std::exception_ptr error;
    try {
      const StopScope scope(&stop_);
      for (size_t next = next_++; next < count_ && !stop_; next = next_++) open_(next);
    } catch (...) {
      error = std::current_exception();
    }
    const std::lock_guard lock(mutex_);
    if (error && !stop_.exchange(true)) error_ = error;
    error = nullptr;
    if (--running_ == 0) changed_.notify_one();
  }

  const size_t count_;
  const FunctionRef<void(size_t)> open_;
  std::atomic<size_t> next_{0};
  std::atomic<bool> stop_{false};
  std::mutex mutex_;
  std::condition_variable changed_;
  size_t running_ = 0;
  std::exception_ptr error_;
};

}  // namespace

bool is_url(std::string_view name) {
  const size_t end = name.find("://");
  if (end == std::string_view::npos || end < 2) return false;
  return std::ranges::all_of(name.substr(0, end), [](unsigned char at) {
    return std::isalnum(at) != 0 || at == '+' || at == '-' || at == '_' || at == ':';
  });
}

std::string_view without_options(const FilePath& path) {
  const std::string_view location = path.absolute;
  return location.starts_with('/') ? location : location.substr(location.find('\0') + 1);
}

FilePtr open_file(FilePath path) {
  return is_remote(path) ? open_remote_file(std::move(path)) : open_local_file(std::move(path));
}

FilePtr read_in_order(FilePtr file) {
  return is_remote(file->path()) ? fetch_ahead_of_reads(std::move(file)) : std::move(file);
}

void open_each(size_t count, bool remote, FunctionRef<void(size_t)> open) {
  if (remote) return Openings(count, open).run();
  run_interruptibly([&] {
    Workspace().parallel_for(count, SIZE_MAX, [&](size_t begin, size_t end) {
      for (size_t i = begin; i < end; ++i) {
        check_stop();
        open(i);
      }
    });
  });
}

Fetches::Fetches(FunctionRef<void()> announce) {
  Fetches* const outer = std::exchange(collector, this);
  try {
    announce();
  } catch (...) {
    collector = outer;
    throw;
  }
  collector = outer;
}

Fetches* Fetches::collecting() { return collector; }

size_t Fetches::bytes() const {
  size_t total = local_bytes_;
  for (const TransferPtr& transfer : transfers_) total += transfer->request().extent.size;
  return total;
}

void Fetches::wait() const {
  for (const TransferPtr& transfer : transfers_) transfer->wait();
}

}  // namespace headrace
