#pragma once

#include <algorithm>
#include <initializer_list>
#include <memory>
#include <string_view>
#include <vector>

#include "headrace/base/json.h"
#include "headrace/data/block.h"
#include "headrace/plan/meter.h"

namespace headrace {

// What a stream's state was after each slot of one block. A trail never changes, and holds on to
// the parts of its parents' trails that it needs, however old. So a state can be asked for at any
// slot, on any thread, however far the stream has run ahead; and it costs next to nothing until it
// is asked for.
class Trail {
 public:
  virtual ~Trail() = default;
  virtual Json state_after(size_t slot) const = 0;
  virtual Origin origin(size_t /*slot*/) const { return {}; }
};

using TrailPtr = std::shared_ptr<const Trail>;

// A state that has not been spelled out yet.
struct Checkpoint {
  Json state() const { return trail->state_after(slot); }
  Origin origin() const { return trail->origin(slot); }

  TrailPtr trail;
  size_t slot = 0;
};

// The states of a run of a parent's slots from `first` on, each with a count beside it.
class CountingTrail final : public Trail {
 public:
  // Without a key they are the parent's own. With `counts_slots`, each slot adds one to `count`.
  explicit CountingTrail(Checkpoint first, const char* key = nullptr, int64_t count = 0,
                         bool counts_slots = false)
      : first_(std::move(first)), key_(key), count_(count), counts_slots_(counts_slots) {}

  Json state_after(size_t slot) const override;
  Origin origin(size_t slot) const override { return first_.trail->origin(first_.slot + slot); }

 private:
  const Checkpoint first_;
  const char* key_;
  const int64_t count_;
  const bool counts_slots_;
};

// A block with its trail. An empty block is the end of the stream, and needs none.
struct Parcel {
  Block block;
  TrailPtr trail;
};

// A stage that makes its elements in order and carries state. For one thread at a time. Once next()
// or restore() has thrown, only restore() may follow, unless it is_resumable().
class Stream {
 public:
  virtual ~Stream() = default;

  // A stream that is on_demand() makes at most `wanted` slots. Others hand over what they have.
  virtual Parcel next(size_t wanted) = 0;

  // The state after all that next() has returned.
  virtual Checkpoint checkpoint() = 0;

  // Takes a state in Grain's shape. Throws a ValueError or IndexError if it is none of this
  // stream's.
  virtual void restore(const Json& state) = 0;

  // Begins any reading ahead, rather than at the first next().
  virtual void start() = 0;

  // Whether next() goes on where an Interruption left it, and a refused state changes nothing. The
  // user's code is then spared from running twice.
  virtual bool is_resumable() const { return false; }

  // Whether next() only hands over what other threads have made.
  virtual bool runs_ahead() const { return false; }

  // The most that this stream or any before it demands of the thread that calls next().
  Venue venue() const { return venue_; }
  bool on_demand() const { return venue_ == Venue::kUser; }

  const OutlinePtr& outline() const { return outline_; }

 protected:
  Stream(Venue venue, OutlinePtr outline) : venue_(venue), outline_(std::move(outline)) {}

  // A stream that adds the stages of `meters` to `parent`.
  Stream(const Stream& parent, const std::vector<MeterPtr>& meters);

  // A stream that merges `parents`.
  Stream(const std::vector<std::shared_ptr<Stream>>& parents, const MeterPtr& meter);

 private:
  Venue venue_;
  OutlinePtr outline_;
};

using StreamPtr = std::shared_ptr<Stream>;

// Reads a stream slot by slot, and knows the state at each.
class Cursor {
 public:
  explicit Cursor(StreamPtr stream) : stream_(std::move(stream)) {}

  // Fetches a parcel if the last is used up. False at the end of the stream.
  bool fill(size_t wanted);

  // The same, but a user's function that signals the end is the end too.
  bool fill_before_end(size_t wanted);

  const Block& block() const { return parcel_.block; }
  size_t slot() const { return slot_; }
  size_t available() const { return size_ - slot_; }

  // The state once the slot under the cursor is taken.
  Checkpoint here() const { return {parcel_.trail, slot_}; }

  // Null unless the slot under the cursor holds one.
  FailurePtr failure_here() const;

  // How many of the next `most` slots at hand come before any failure.
  size_t sound_slots(size_t most) const;

  // Advances past some slots at hand, and returns them.
  Parcel take(size_t count);

  // The block is let go of as soon as it is used up.
  void advance(size_t count);

  // The state after the slots passed so far.
  Checkpoint checkpoint();

  void restore(const Json& state);
  Stream& stream() const { return *stream_; }

 private:
  StreamPtr stream_;
  Parcel parcel_;
  size_t size_ = 0;
  size_t slot_ = 0;
  Checkpoint before_parcel_;  // Empty if the stream has to be asked.
};

// The output of a stream that takes single slots from several inputs.
class MergedBlock {
 public:
  explicit MergedBlock(size_t wanted) : wanted_(std::min(wanted, kMostSlots)) {}

  // False once it is better to hand over what there is: before a wait, or after a failure. A large
  // row goes alone, since only then can the host borrow its memory.
  bool wants_from(const Cursor& input) const {
    return size() == 0 || (size() < wanted_ && input.available() > 0);
  }

  // Returns the input's place after the slot.
  Checkpoint take_from(Cursor& input);

  size_t size() const { return builder_.size(); }
  Block finish() { return builder_.finish(); }

 private:
  static constexpr size_t kMostSlots = 1024;

  size_t wanted_;
  BlockBuilder builder_;
};

// Throws a ValueError unless `state` is a dict with just these keys.
void expect_state_keys(const Json& state, std::initializer_list<std::string_view> keys,
                       std::string_view stage);

// An integer of `state`, or a ValueError that names the key.
int64_t state_integer(const Json& state, std::string_view key);

// The same, for one that cannot be negative.
int64_t state_count(const Json& state, std::string_view key);

}  // namespace headrace
