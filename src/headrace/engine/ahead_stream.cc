#include "headrace/engine/ahead_stream.h"

#include <algorithm>
#include <deque>
#include <optional>

#include "headrace/base/host.h"
#include "headrace/engine/urgency.h"
#include "headrace/plan/run_stage.h"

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
  Channel(StreamPtr stream, std::optional<PrefetchBounds> slots, std::shared_ptr<Budget> memory)
      : parent(std::move(stream)), bounds(slots), budget(std::move(memory)) {}

  // With `margin` 2, whether there is room for as much again, which is when waking is worthwhile.
  bool has_room(size_t margin) const {
    if (queue.empty()) return true;
    const size_t each = queue.back()->memory.bytes();
    if (!budget->has_room(each)) return false;
    if (bounds)
      return queued_slots + portion <= std::clamp(2 * portion, bounds->least, bounds->most);
    const size_t count = queue.size() * margin;
    return queue.size() < 2 || (count < kMostParcels && count * each < kEnoughBytes);
  }

  std::unique_ptr<Outcome> advance(size_t wanted) const {
    auto outcome = std::make_unique<Outcome>(budget);
    try {
      outcome->parcel = run_stream(*parent, wanted);
      const Block& block = outcome->parcel.block;
      outcome->after = outcome->is_last() ? parent->checkpoint()
                                          : Checkpoint{outcome->parcel.trail, block.size() - 1};
      if (block.values) outcome->memory.resize(payload_bytes(*block.values));
      host().poll();
    } catch (const std::exception&) {
      outcome->parcel = {};
      outcome->error = std::current_exception();
    }
    return outcome;
  }

  void adapt_portion(Nanoseconds time, size_t bytes) {
    const bool is_light = time < kMillisecond / 2 && bytes < kEnoughBytes / 16;
    const bool is_heavy = time > 2 * kMillisecond || bytes > kEnoughBytes / 4;
    portion = std::max<size_t>(1, std::min(is_light   ? 2 * portion
                                           : is_heavy ? portion / 2
                                                      : portion,
                                           bounds->most / 2));
  }

  void run(uint64_t own_ticket) {
    const StopScope scope(&stop);
    const UrgencyScope urgency(&has_run_dry);
    std::unique_lock lock(mutex);
    if (ticket != own_ticket) return;
    ++ticket;
    for (bool last = false; !last && !stop;) {
      const size_t wanted = bounds ? portion : SIZE_MAX;
      lock.unlock();
      const Nanoseconds start = wall_time();
      std::unique_ptr<Outcome> outcome = advance(wanted);
      last = outcome->is_last();
      lock.lock();
      if (bounds && !bounds->is_one_by_one)
        adapt_portion(wall_time() - start, outcome->memory.bytes());
      queued_slots += outcome->parcel.block.size();
      queue.push_back(std::move(outcome));
      filled.notify_one();
      if (last || has_room(1)) continue;
      has_run_dry = false;
      wait_idly(lock, drained, [this] { return stop || has_room(2); });
    }
    running = false;
    filled.notify_one();
  }

  const StreamPtr parent;
  const std::optional<PrefetchBounds> bounds;
  const std::shared_ptr<Budget> budget;
  std::mutex mutex;
  std::condition_variable filled;
  std::condition_variable drained;
  std::deque<std::unique_ptr<Outcome>> queue;
  size_t queued_slots = 0;
  size_t portion = 1;
  bool running = false;
  uint64_t ticket = 0;  // Changes when a thread takes up the work, or its start is called off.
  std::atomic<bool> stop{false};
  std::atomic<bool> has_run_dry{true};  // Since it was last full.
};

class AheadStream final : public Stream {
 public:
  AheadStream(StreamPtr parent, std::optional<PrefetchBounds> bounds, const Resources& resources)
      : Stream(std::min(parent->venue(), Venue::kHost), parent->outline()),
        delivered_(parent->checkpoint()),
        channel_(std::make_shared<Channel>(std::move(parent), bounds, resources.memory)) {}

  ~AheadStream() override {
    const std::lock_guard lock(channel_->mutex);
    ask_to_stop();
  }

  Parcel next(size_t /*wanted*/) override {
    start();
    Channel& channel = *channel_;
    std::unique_ptr<Outcome> taken;  // Destroyed once the lock is free.
    std::unique_lock lock(channel.mutex);
    while (channel.queue.empty()) {
      if (UrgencyScope::is_urgent()) channel.has_run_dry = true;
      wait_briefly(lock, channel.filled, [&] { return !channel.queue.empty(); });
    }
    const Outcome& front = *channel.queue.front();
    if (front.error) std::rethrow_exception(front.error);
    delivered_ = front.after;
    if (front.is_last()) return {};
    taken = std::move(channel.queue.front());
    taken->memory.resize(0);
    channel.queue.pop_front();
    channel.queued_slots -= taken->parcel.block.size();
    if (channel.has_room(2)) channel.drained.notify_one();
    return std::move(taken->parcel);
  }

  Checkpoint checkpoint() override { return delivered_; }
  bool runs_ahead() const override { return true; }

  void restore(const Json& state) override {
    Channel& channel = *channel_;
    std::unique_lock lock(channel.mutex);
    ask_to_stop();
    wait_interruptibly(lock, channel.filled, [&] { return !channel.running; });
    const auto abandoned = std::exchange(channel.queue, {});
    channel.queued_slots = 0;
    channel.stop = started_ = false;
    lock.unlock();
    channel.parent->restore(state);
    delivered_ = channel.parent->checkpoint();
  }

  void start() override {
    if (started_) return;
    std::unique_lock lock(channel_->mutex);
    const uint64_t ticket = channel_->ticket;
    channel_->running = started_ = true;
    lock.unlock();
    const auto body = [channel = channel_, ticket] { channel->run(ticket); };
    try {
      venue() == Venue::kNative ? spawn_native("headrace-stream", body)
                                : host().spawn("grain-thread-prefetch", body);
    } catch (const std::exception&) {
      // An interruption may have come before the thread started, or after.
      lock.lock();
      if (channel_->ticket == ticket) channel_->running = started_ = false;
      ++channel_->ticket;
      throw;
    }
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
  return std::make_shared<AheadStream>(std::move(parent), std::nullopt, resources);
}

StreamPtr make_prefetch_stream(StreamPtr parent, PrefetchBounds bounds,
                               const Resources& resources) {
  if (parent->venue() == Venue::kNative) return make_ahead_stream(std::move(parent), resources);
  if (parent->runs_ahead()) return parent;
  return std::make_shared<AheadStream>(std::move(parent), bounds, resources);
}

StreamPtr make_paced_stream(StreamPtr parent, size_t slots, const Resources& resources) {
  return std::make_shared<AheadStream>(std::move(parent), PrefetchBounds{slots, slots, true},
                                       resources);
}

}  // namespace headrace
