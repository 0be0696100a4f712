#pragma once

#include <map>

#include "headrace/plan/stream.h"

namespace headrace::interleave {

// One of the places that take turns.
struct Seat {
  int64_t dataset = 0;
  Checkpoint place;  // Empty if no dataset has sat here.
  bool exhausted = false;
};

// The states in which datasets that are not yet open will begin; null for one that another host
// has finished.
using FutureStates = std::map<int64_t, Json>;

struct Turn {
  size_t seat = 0;
  int64_t next_dataset = 0;
};

// The seats as they were, and every change to them since.
struct History final : Trail {
  struct Mark {
    size_t changes;
    Turn turn;
  };

  Json state_after(size_t slot) const override;
  Origin origin(size_t slot) const override;

  std::vector<Seat> before;
  std::vector<std::pair<size_t, Seat>> changes;
  std::vector<Mark> marks;  // One for each slot.
  std::shared_ptr<const FutureStates> future;
};

// A state in Grain's shape, checked against the pipeline. It points into the Json.
struct SavedState {
  struct SavedSeat {
    int64_t dataset;
    const Json* state;  // Null if no dataset has sat here.
    bool exhausted;
  };

  SavedState(const Json& state, size_t seat_count, int64_t datasets);

  Turn turn;
  std::vector<SavedSeat> seats;
  std::shared_ptr<FutureStates> future = std::make_shared<FutureStates>();
};

// A place that is only ever spelled out.
Checkpoint fixed_place(Json state);

}  // namespace headrace::interleave
