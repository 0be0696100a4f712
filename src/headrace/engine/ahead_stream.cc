#include "headrace/engine/ahead_stream.h"

#include <deque>
#include <utility>

#include "headrace/base/host.h"

namespace headrace {
namespace {

constexpr size_t kMostParcels = 16;
constexpr size_t kEnoughBytes = size_t{8} << 20;

// What one call of the parent's next() gave.
struct Outcome {
  explicit Outcome(std::shared_ptr<Budget> budget) : memory(std::move(budget)) {}

  bool is_last() const { return parcel.block.size() == 0; }

  Parcel parcel;
  Checkpoint after;
  std::exception_ptr error;
  Reservation memory;
};

// What the consumer and the thread share. The parent is the thread's while it is `running`.
struct Channel {
  Channel(StreamPtr stream, std::shared_ptr<Budget> memory)
      : parent(std::move(stream)), budget(std::move(memory)) {}

  // With `margin` 2, whether there is room for as much again, which is when waking is worthwhile.
  bool has_room(size_t margin) const {
    if (queue.empty()) return true;
    const size_t each = queue.back()->memory.bytes();
    const size_t count = queue.size() * margin;
    return (queue.size() < 2 || (count < kMostParcels && count * each < kEnoughBytes)) &&
           budget->has_room(each);
  }

  void run() {
    const StopScope scope(&stop);
    std::unique_lock lock(mutex);
    for (bool last = false; !last && !stop;) {
      lock.unlock();
      auto outcome = std::make_unique<Outcome>(budget);
      try {
        outcome->parcel = parent->next(SIZE_MAX);
        outcome->after = parent->checkpoint();
        if (const ColumnPtr& values = outcome->parcel.block.values)
          outcome->memory.resize(payload_bytes(*values));
      } catch (...) {
        outcome->parcel = {};
        outcome->error = std::current_exception();
      }
      last = outcome->is_last();
      lock.lock();
      queue.push_back(std::move(outcome));
      filled.notify_one();
      if (!last && !has_room(1)) drained.wait(lock, [this] { return stop || has_room(2); });
    }
    running = false;
    filled.notify_one();
  }

  const StreamPtr parent;
  const std::shared_ptr<Budget> budget;
  std::mutex mutex;
  std::condition_variable filled;
  std::condition_variable drained;
  std::deque<std::unique_ptr<Outcome>> queue;
  bool running = false;
  std::atomic<bool> stop{false};
};

class AheadStream final : public Stream {
 public:
  AheadStream(StreamPtr parent, const Resources& resources)
      : Stream(*parent, {}),
        delivered_(parent->checkpoint()),
        channel_(std::make_shared<Channel>(std::move(parent), resources.memory)) {}

  ~AheadStream() override {
    const std::lock_guard lock(channel_->mutex);
    ask_to_stop();
  }

  Parcel next(size_t /*wanted*/) override {
    start();
    Channel& channel = *channel_;
    std::unique_lock lock(channel.mutex);
    wait_interruptibly(lock, channel.filled, [&] { return !channel.queue.empty(); });
    Outcome& outcome = *channel.queue.front();
    if (outcome.error) std::rethrow_exception(outcome.error);
    delivered_ = outcome.after;
    if (outcome.is_last()) return {};
    Parcel parcel = std::move(outcome.parcel);
    channel.queue.pop_front();
    if (channel.has_room(2)) channel.drained.notify_one();
    return parcel;
  }

  Checkpoint checkpoint() override { return delivered_; }
  bool runs_ahead() const override { return true; }

  void restore(const Json& state) override {
    Channel& channel = *channel_;
    std::unique_lock lock(channel.mutex);
    ask_to_stop();
    wait_interruptibly(lock, channel.filled, [&] { return !channel.running; });
    channel.queue.clear();
    channel.stop = started_ = false;
    lock.unlock();
    channel.parent->restore(state);
    delivered_ = channel.parent->checkpoint();
  }

  void start() override {
    if (started_) return;
    const std::lock_guard lock(channel_->mutex);
    spawn_native("headrace-stream", [channel = channel_] { channel->run(); });
    channel_->running = started_ = true;
  }

 private:
  void ask_to_stop() {
    channel_->stop = true;
    channel_->drained.notify_one();
  }

  Checkpoint delivered_;
  const std::shared_ptr<Channel> channel_;
  bool started_ = false;
};

}  // namespace

StreamPtr make_ahead_stream(StreamPtr parent, const Resources& resources) {
  if (parent->venue() != Venue::kNative)
    fail(ErrorKind::kValue, "only a native stream can run ahead");
  if (parent->runs_ahead()) return parent;
  return std::make_shared<AheadStream>(std::move(parent), resources);
}

}  // namespace headrace
