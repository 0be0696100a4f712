#pragma once

#include "headrace/plan/stage.h"
#include "headrace/plan/stream.h"

// What all flat maps share: positions and states.
namespace headrace {

// Gives each of the parent's positions `fan_out` of its own: its outputs, then holes.
class FanOutStage : public IndexStage {
 public:
  Routes route(PositionSpan positions) const final;

 protected:
  // Consecutive positions that are consecutive outputs of one of the parent's slots.
  struct Run {
    size_t slot;
    size_t first;
    size_t count;
  };

  FanOutStage(std::string name, Venue venue, Position fan_out)
      : IndexStage(std::move(name), venue), fan_out_(fan_out) {}

  static std::vector<Run> runs_of(const Routes& routes);
  Position fan_out() const { return fan_out_; }

 private:
  const Position fan_out_;
};

// The outputs of some consecutive slots.
struct Expansion {
  Block outputs;
  std::vector<size_t> ends;  // For each slot, where its outputs end.
  FailurePtr failure;        // That of the first slot, in place of all else.
};

// Expands at least one, and at most `count`, of the slots from `begin` on. None holds a failure.
using Expander = std::function<Expansion(const Block& block, size_t begin, size_t count)>;

// The parent must keep its history.
StreamPtr make_flat_map_stream(StreamPtr parent, MeterPtr meter, Expander expand);

}  // namespace headrace
