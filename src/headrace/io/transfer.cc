#include "headrace/io/transfer.h"

#include <cerrno>
#include <utility>

#include "headrace/base/fork.h"
#include "headrace/base/host.h"
#include "headrace/io/read_wait.h"

namespace headrace {
namespace {

std::atomic<StoreClient*> installed{nullptr};

}  // namespace

Transfer::Transfer(Request request)
    : request_(std::move(request)), generation_(fork_generation()) {}

bool Transfer::is_worth_joining() const {
  constexpr Nanoseconds kPartOfDuration = 100;
  if (generation_ != fork_generation()) return false;
  return !is_done_ || !reply_.error || wall_time() - ended_ < (ended_ - began_) / kPartOfDuration;
}

void Transfer::finish(Reply reply) {
  const std::lock_guard lock(mutex_);
  reply_ = std::move(reply);
  ended_ = wall_time();
  is_done_ = true;
  finished_.notify_all();
}

void Transfer::fail(std::exception_ptr error) {
  Reply reply;
  reply.error = std::move(error);
  finish(std::move(reply));
}

void Transfer::wait() {
  if (is_done_) return;
  std::unique_lock lock(mutex_);
  const ReadWait waiting;
  wait_for_store(lock, finished_, [this] { return is_done_.load(); });
}

const Transfer::Reply& Transfer::reply() {
  wait();
  if (reply_.error) std::rethrow_exception(reply_.error);
  return reply_;
}

void install_store_client(StoreClient* client) { installed = client; }

void start_transfer(const TransferPtr& transfer) {
  try {
    StoreClient* client = installed;
    if (client == nullptr) throw SystemError(EPROTONOSUPPORT, transfer->request().path.name);
    client->start(transfer);
  } catch (const std::exception&) {
    transfer->fail(std::current_exception());  // Others may be waiting for it.
  }
}

Transfer::Reply run_transfer(Transfer::Request request) {
  const auto transfer = std::make_shared<Transfer>(std::move(request));
  start_transfer(transfer);
  return transfer->reply();
}

void wait_for_store(std::unique_lock<std::mutex>& lock, std::condition_variable& changed,
                    FunctionRef<bool()> ready) {
  while (!ready()) {
    wait_briefly(lock, changed, ready);
    StoreClient* client = installed;
    if (client == nullptr || ready()) continue;
    lock.unlock();
    client->poll();
    lock.lock();
  }
}

}  // namespace headrace
