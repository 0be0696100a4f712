#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace headrace {

// What NumPy's `default_rng(seed + offset).permuted(range(count))` gives. `seed` is an integer of
// any size, as 32-bit words from the lowest. `count` must be below 2**32.
std::vector<size_t> numpy_permutation(size_t count, std::span<const uint32_t> seed,
                                      uint64_t offset = 0);

}  // namespace headrace
