#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "headrace/order/position.h"

namespace headrace {

// One position of one of several datasets.
struct Selection {
  size_t dataset;
  Position position;
};

// Grain's order for mixing: every prefix holds each dataset's share, to within a few elements.
class Mixture {
 public:
  // No share may be negative, and their sum must lie in [1, 2^63).
  explicit Mixture(std::vector<int64_t> shares);

  Selection select(Position position) const;

  // How many of the positions before `end` select each dataset.
  Positions draws_before(Position end) const;

 private:
  std::vector<int64_t> shares_;
  int64_t total_ = 0;
};

// The shares that hold from each of some rising positions on. The first of those is 0.
using Phases = std::vector<std::pair<Position, std::vector<int64_t>>>;

// A mixture of streams, whose shares may change. Each phase takes up its own Mixture's pattern at
// the position that has been reached, just as a state that is restored under other weights does.
class PhasedMixture {
 public:
  explicit PhasedMixture(const Phases& phases);

  size_t dataset_at(Position position) const;

  // How many of the positions begin..end select each dataset.
  Positions draws(Position begin, Position end) const;

 private:
  Positions starts_;
  std::vector<Mixture> mixtures_;
};

}  // namespace headrace
