#pragma once

#include <cstdint>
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
  // The shares must be positive, with a sum below 2^63.
  explicit Mixture(std::vector<int64_t> shares);

  Selection select(Position position) const;

 private:
  std::vector<int64_t> shares_;
  int64_t total_ = 0;
};

}  // namespace headrace
