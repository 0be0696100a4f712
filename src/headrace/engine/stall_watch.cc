#include "headrace/engine/stall_watch.h"

#include <utility>

namespace headrace {
namespace {

constexpr Nanoseconds kShareOfWaits = 4;
// A trainer that only hands its step to an accelerator takes longer than this.
constexpr Nanoseconds kShortestStep = kMillisecond / 2;
constexpr uint64_t kFewestSteps = 3;
constexpr uint64_t kMostWaitsPerStep = 32;  // One step may take several batches.

}  // namespace

std::optional<Stall> StallWatch::record(Nanoseconds start, Nanoseconds end, uint64_t delivered) {
  const Nanoseconds away = start - std::exchange(last_end_, end);
  if (!stretch_) {
    stretch_ = Stretch{end, delivered};
    return std::nullopt;
  }
  Stretch& stretch = *stretch_;
  stretch.waited += end - start;
  ++stretch.waits;
  if (away >= kShortestStep) ++stretch.steps;

  const Stall stall{stretch.waited, end - stretch.began};
  const bool waits_much = stall.waited * kShareOfWaits >= stall.elapsed;
  const auto elements = static_cast<Nanoseconds>(delivered - stretch.delivered);
  const bool trains = stretch.steps >= kFewestSteps &&
                      stretch.steps * kMostWaitsPerStep >= stretch.waits &&
                      stall.elapsed - stall.waited >= elements * kShortestStep;
  if (waits_much && trains && stall.waited >= patience_) return stall;
  const bool is_settled = !waits_much || stretch.waits >= kFewestSteps * kMostWaitsPerStep;
  if (is_settled && stall.elapsed >= kShareOfWaits * patience_) stretch = Stretch{end, delivered};
  return std::nullopt;
}

}  // namespace headrace
