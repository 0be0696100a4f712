#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>

#include "headrace/io/descriptor.h"
#include "headrace/io/storage.h"

// The line between the library and the client of remote stores, which the host lends it.
namespace headrace {

// One state of a remote object.
struct ObjectVersion {
  uint64_t size = 0;
  std::string tag;  // Empty if the store tells no state from another.
};

// One request to a store. It is called off once nobody holds it.
class Transfer {
 public:
  enum class Kind {
    kDescribe,  // Finds the version.
    kRead,      // `extent` of `version`; fails if the object has another by now.
    kUpload,    // Replaces the object with the content of `upload`, all at once.
  };

  struct Request {
    Kind kind;
    FilePath path;
    Extent extent = {0, 0};
    ObjectVersion version = {};
    DescriptorPtr upload = nullptr;
  };

  struct Reply {
    BufferPtr bytes = nullptr;
    ObjectVersion version = {};
    std::exception_ptr error = nullptr;  // A SystemError, once retries have not helped.
  };

  explicit Transfer(Request request);

  const Request& request() const { return request_; }

  // Whether a new read should join it rather than ask again. One from before a fork may never end.
  // A failure stands for a moment, so the records of its block do not each take as long to fail.
  bool is_worth_joining() const;

  // Call one of them once, on any thread.
  void finish(Reply reply);
  void fail(std::exception_ptr error);

  // Both answer interruptions; the second throws the reply's error.
  void wait();
  const Reply& reply();

  // Whether its bytes have yet to be put in the disk cache.
  std::atomic<bool> is_uncached{false};

 private:
  const Request request_;
  const uint64_t generation_;
  const Nanoseconds began_ = wall_time();
  Nanoseconds ended_ = 0;
  std::mutex mutex_;
  std::condition_variable finished_;
  std::atomic<bool> is_done_{false};
  Reply reply_;
};

class StoreClient {
 public:
  virtual ~StoreClient() = default;

  // Sees to it that the transfer is finished, unless it is called off. Does not wait.
  virtual void start(const TransferPtr& transfer) = 0;

  // As Host::poll, but also for a thread that has given up the host's lock.
  virtual void poll() {}
};

// `client` must never be destroyed. Without one, every transfer fails.
void install_store_client(StoreClient* client);

void start_transfer(const TransferPtr& transfer);

// Starts a transfer, and waits for its reply.
Transfer::Reply run_transfer(Transfer::Request request);

// As wait_interruptibly, but also for a thread that has given up the host's lock.
void wait_for_store(std::unique_lock<std::mutex>& lock, std::condition_variable& changed,
                    FunctionRef<bool()> ready);

}  // namespace headrace
