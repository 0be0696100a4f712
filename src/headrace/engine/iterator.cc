#include "headrace/engine/iterator.h"

#include <utility>

#include "headrace/base/fork.h"
#include "headrace/base/host.h"

namespace headrace {
namespace {

[[noreturn]] void fail_closed() { fail(ErrorKind::kValue, "Trying to advance a closed iterator."); }

}  // namespace

Element Element::at(const Block& block, size_t slot) {
  if (const Gap* gap = block.gap_at(slot)) return {nullptr, 0, gap->failure};
  return {block.values, block.row_of(slot), nullptr};
}

// The right to use the stream. It is no mutex, since its holder runs the host's code.
class Iterator::Turn {
 public:
  explicit Turn(Iterator& iterator) : iterator_(iterator), shared_(*iterator.shared_) {
    std::unique_lock lock(shared_.mutex);
    if (shared_.holder == std::this_thread::get_id()) {
      fail(ErrorKind::kRuntime, "an iterator was used from within its own pipeline");
    }
    wait_interruptibly(lock, shared_.turn_free,
                       [this] { return shared_.holder == std::thread::id(); });
    if (iterator.closed_) fail_closed();
    shared_.holder = std::this_thread::get_id();
  }

  ~Turn() {
    std::unique_ptr<Cursor> finished;  // Destroyed once the lock is free.
    const std::lock_guard lock(shared_.mutex);
    if (reached.trail) std::swap(shared_.delivered, reached);
    if (iterator_.closed_) finished = std::move(shared_.cursor);
    shared_.holder = {};
    shared_.turn_free.notify_one();
  }

  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

  Checkpoint reached;

 private:
  Iterator& iterator_;
  Shared& shared_;
};

Iterator::Iterator(StreamPtr stream)
    : generation_(fork_generation()),
      outline_(stream->outline()),
      shared_(std::make_unique<Shared>()) {
  shared_->cursor = std::make_unique<Cursor>(std::move(stream));
  shared_->delivered = shared_->cursor->checkpoint();
}

Iterator::~Iterator() {
  if (is_inherited()) std::ignore = shared_.release();
}

bool Iterator::is_inherited() const { return generation_ != fork_generation(); }

void Iterator::use(FunctionRef<void(Cursor&)> action, bool keeps_position) {
  if (is_inherited()) {
    fail(ErrorKind::kRuntime,
         "this iterator belongs to the process that forked this one; make a new one, and give it "
         "this one's state to go on from here");
  }
  const StopScope scope(&closed_);
  try {
    Turn turn(*this);
    Cursor& cursor = *shared_->cursor;
    const bool was_derailed = std::exchange(derailed_, true);
    if (was_derailed && keeps_position) cursor.restore(shared_->delivered.state());
    const auto can_resume = [&] {
      return cursor.stream().is_resumable() && (keeps_position || !was_derailed);
    };
    try {
      action(cursor);
    } catch (const Interruption&) {
      derailed_ = !can_resume() || !keeps_position;
      throw;
    } catch (const std::exception&) {
      derailed_ = !can_resume() || keeps_position;
      throw;
    }
    turn.reached = cursor.checkpoint();
    derailed_ = false;
  } catch (const Stopped&) {
    fail_closed();
  }
}

void Iterator::record_wait(Nanoseconds start, Nanoseconds end) {
  waited_.store(waited_ + end - start, std::memory_order_relaxed);
  if (!watch_) return;
  if (const std::optional<Stall> stall = watch_->record(start, end, delivered_count_)) {
    watch_.reset();
    stall_ = *stall;
    has_stall_ = true;
  }
}

std::optional<Element> Iterator::next() {
  std::optional<Element> element;
  use([&](Cursor& cursor) {
    if (cursor.available() == 0) {
      const Nanoseconds start = wall_time();
      const bool more = cursor.fill(1);
      record_wait(start, wall_time());
      if (!more) return;
    }
    element = Element::at(cursor.block(), cursor.slot());
    cursor.advance(1);
    if (!element->failure) delivered_count_.store(delivered_count_ + 1, std::memory_order_relaxed);
  });
  return element;
}

Json Iterator::state() const {
  if (is_inherited()) return shared_->delivered.state();
  std::unique_lock lock(shared_->mutex);
  const Checkpoint delivered = shared_->delivered;
  lock.unlock();
  return delivered.state();
}

void Iterator::restore(const Json& state) {
  const auto restore_cursor = [&](Cursor& cursor) {
    if (watch_) watch_->restart();
    cursor.restore(state);
  };
  use(restore_cursor, false);
}

void Iterator::start() {
  use([](Cursor& cursor) { cursor.stream().start(); });
}

void Iterator::close() {
  if (closed_.exchange(true) || is_inherited()) return;
  std::unique_ptr<Cursor> finished;  // Destroyed once the lock is free.
  const std::lock_guard lock(shared_->mutex);
  if (shared_->holder == std::thread::id()) finished = std::move(shared_->cursor);
}

}  // namespace headrace
