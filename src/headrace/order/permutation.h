#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace headrace {

// Grain's index shuffle: a keyed permutation of 0..max_index that needs no table. It is a Simon
// cipher on the index's bits, repeated until the result is in range.
//
// For some sizes Grain's cipher is too narrow for the last index, which then collides with another.
// Here an index that the cipher cannot hold maps to itself.
class Permutation {
 public:
  static constexpr int kDatasetRounds = 4;

  // `rounds` must be even.
  Permutation(uint64_t max_index, uint32_t seed, int rounds = kDatasetRounds);

  // Replaces each index, which must be at most max_index, with its image.
  void apply(std::span<uint64_t> indices) const;

 private:
  template <class Word>
  void walk(std::span<uint64_t> indices) const;

  uint64_t max_index_;
  int word_bits_ = 0;
  std::vector<uint32_t> keys_;
};

}  // namespace headrace
