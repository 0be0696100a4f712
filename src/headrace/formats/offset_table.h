#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "headrace/io/file.h"

namespace headrace {

// Ascending file offsets, at four bytes each.
struct OffsetTable {
  void push_back(uint64_t offset) {
    while (wraps.size() < offset >> 32) wraps.push_back(low.size());
    low.push_back(static_cast<uint32_t>(offset));
  }

  size_t size() const { return low.size(); }

  uint64_t operator[](size_t index) const {
    const uint64_t high = std::upper_bound(wraps.begin(), wraps.end(), index) - wraps.begin();
    return high << 32 | low[index];
  }

  // From one offset to the next.
  Extent extent(size_t index) const {
    const uint64_t begin = (*this)[index];
    return {begin, (*this)[index + 1] - begin};
  }

  std::vector<uint32_t> low;
  std::vector<uint64_t> wraps;  // For each multiple of 2^32, the first index at or beyond it.
};

}  // namespace headrace
