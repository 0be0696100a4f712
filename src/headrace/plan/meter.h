#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "headrace/base/clock.h"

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
    elements.fetch_add(made, std::memory_order_relaxed);
    bytes.fetch_add(made_bytes, std::memory_order_relaxed);
    if (skipped > 0) skips.fetch_add(skipped, std::memory_order_relaxed);
  }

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
  std::atomic<Nanoseconds> cpu_time{0};
  std::atomic<bool> slow{true};  // Whether its last run took more than a moment.

 private:
  std::vector<Tally> tallies_;
  size_t last_tally_ = 0;
};

using MeterPtr = std::shared_ptr<Meter>;

inline MeterPtr native_meter(std::string name) {
  return std::make_shared<Meter>(std::move(name), Venue::kNative);
}

// Adds the CPU time of its scope to a meter, `weight` times. For a stage that is not slow, the
// cheaper wall clock stands in.
class MeterTimer {
 public:
  explicit MeterTimer(Meter& meter, int weight = 1)
      : meter_(meter),
        weight_(weight),
        precise_(meter.slow.load(std::memory_order_relaxed)),
        wall_start_(wall_time()),
        cpu_start_(precise_ ? thread_cpu_time() : 0) {}

  ~MeterTimer() {
    constexpr Nanoseconds kMoment = 25 * kMicrosecond;
    const Nanoseconds wall = wall_time() - wall_start_;
    // A long pause in a quick stage is a wait, not work.
    const Nanoseconds cpu = precise_ ? thread_cpu_time() - cpu_start_ : std::min(wall, 4 * kMoment);
    meter_.cpu_time.fetch_add(cpu * weight_, std::memory_order_relaxed);
    if ((wall > kMoment) != precise_) meter_.slow.store(!precise_, std::memory_order_relaxed);
  }

  MeterTimer(const MeterTimer&) = delete;
  MeterTimer& operator=(const MeterTimer&) = delete;

 private:
  Meter& meter_;
  const int weight_;
  const bool precise_;
  const Nanoseconds wall_start_;
  const Nanoseconds cpu_start_;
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
