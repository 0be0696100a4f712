#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "headrace/base/thread_times.h"

namespace headrace {

// Where a stage can run, in order of rising demands.
enum class Venue : uint8_t {
  kNative,  // Anywhere, any number of times.
  kHost,    // On a thread of the host, since it touches the host's objects.
  kUser,    // There too, and it runs the user's code: once for each element, and in order.
};

// A count that only some stages keep: how much of a quantity there was for one subject.
struct Tally {
  std::string quantity;
  std::string subject;
  uint64_t amount = 0;
};

// A stage's name and counters.
struct Meter {
  Meter(std::string stage_name, Venue stage_venue)
      : name(std::move(stage_name)), venue(stage_venue) {}

  void count(uint64_t made, uint64_t made_bytes, uint64_t skipped) {
    if (!is_metering()) return;
    elements.fetch_add(made, std::memory_order_relaxed);
    bytes.fetch_add(made_bytes, std::memory_order_relaxed);
    if (skipped > 0) skips.fetch_add(skipped, std::memory_order_relaxed);
  }

  // Counts work that other threads did for the stage, as both CPU and wall time.
  void add_help(Nanoseconds time);

  // Adds to a tally, from any thread. It takes a lock, so add once for a block, not for an element.
  // A stage that packs or pads reports these for each field, with the field's name as the subject
  // (empty for the element itself), as in tally("padding", "inputs", 12):
  //   "tokens"     the positions of its output that hold data;
  //   "padding"    those that it filled up;
  //   "truncated"  the positions of its input that it cut off.
  // A mixture reports "drawn" for each source. stats() works out the shares.
  void tally(std::string_view quantity, std::string_view subject, uint64_t amount);

  // In the order of their first mention.
  std::vector<Tally> tallies() const;

  const std::string name;
  const Venue venue;
  std::string detail;  // For explain(); set before the stage runs.
  std::atomic<uint64_t> elements{0};
  std::atomic<uint64_t> bytes{0};
  std::atomic<uint64_t> skips{0};
  // The stage's own Times, over all threads, without those of the stages before it.
  std::atomic<Nanoseconds> wall_time{0};
  std::atomic<Nanoseconds> cpu_time{0};
  std::atomic<Nanoseconds> core_wait_time{0};
  std::atomic<Nanoseconds> lock_wait_time{0};
  std::atomic<Nanoseconds> lock_held_time{0};
  std::atomic<Nanoseconds> export_time{0};  // Of the last stage: making the consumer's objects.
  std::atomic<bool> slow{true};             // Whether its last run took more than a moment.
  std::atomic<bool> is_followed{false};     // Whether an outline lists another stage after it.
  bool times_itself = false;                // Whether it times its calls, but not its stream.

 private:
  std::vector<Tally> tallies_;
  size_t last_tally_ = 0;
};

using MeterPtr = std::shared_ptr<Meter>;

inline MeterPtr native_meter(std::string name) {
  return std::make_shared<Meter>(std::move(name), Venue::kNative);
}

// Adds the time of its scope to a meter, `weight` times, and a span to the trace. The time of
// timers within it is left out, unless the user's code started them for stages that no outline
// shows.
class MeterTimer {
 public:
  enum class Scope : uint8_t {
    kWork,
    kStream,   // A call of Stream::next().
    kWaiting,  // The same, where that waits for other threads. It is nobody's time.
  };

  explicit MeterTimer(Meter& meter, int weight = 1) : MeterTimer(meter, Scope::kWork, weight) {}
  MeterTimer(Meter& meter, Scope scope, int weight = 1);
  ~MeterTimer();

  MeterTimer(const MeterTimer&) = delete;
  MeterTimer& operator=(const MeterTimer&) = delete;

 private:
  Meter* meter_ = nullptr;  // Null if it does nothing.
  const Scope scope_;
  const int weight_;
  Nanoseconds traced_from_ = 0;
  Times start_;
};

// The tree of a pipeline's meters, from its last stage back to its sources.
struct Outline {
  MeterPtr meter;
  std::vector<std::shared_ptr<const Outline>> parents;
};

using OutlinePtr = std::shared_ptr<const Outline>;

// Puts a chain of stages, given first to last, after `parents`.
OutlinePtr extend_outline(std::vector<OutlinePtr> parents, const std::vector<MeterPtr>& meters);

}  // namespace headrace
