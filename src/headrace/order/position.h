#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "headrace/base/error.h"

namespace headrace {

// An index into a dataset of length n that carries its epoch: epoch * n + offset.
using Position = int64_t;
using Positions = std::vector<Position>;
using PositionSpan = std::span<const Position>;

// The length of a dataset that never ends.
constexpr Position kInfinite = std::numeric_limits<Position>::max();

struct EpochOffset {
  Position epoch;
  Position offset;
};

// Python's divmod.
inline EpochOffset split_epoch(Position position, Position length) {
  if (position >= 0 && position < length) return {0, position};
  if (length == 0) fail(ErrorKind::kIndex, "cannot index a dataset that is empty");
  const EpochOffset truncated{position / length, position % length};
  if (truncated.offset >= 0) return truncated;
  return {truncated.epoch - 1, truncated.offset + length};
}

inline Position join_epoch(Position epoch, Position length, Position offset) {
  const __int128 position = __int128{epoch} * length + offset;
  if (position != static_cast<Position>(position)) {
    fail(ErrorKind::kOverflow, "epoch ", epoch, " of a dataset of length ", length,
         " lies beyond the limit of 2**63 positions");
  }
  return static_cast<Position>(position);
}

}  // namespace headrace
