#include "headrace/order/permutation.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <random>

namespace headrace {
namespace {

constexpr int kFewestWordBits = 8;

// Indices that are encrypted side by side, in one vector.
constexpr size_t kLanes = 16;

template <class Word>
struct VectorOf {
  using Type [[gnu::vector_size(kLanes * sizeof(Word))]] = Word;
};

template <class Lanes, class Word>
void simon_round(Lanes& target, const Lanes& source, Word key, int bits, Word mask) {
  const Lanes by_one = source << 1 | source >> (bits - 1);
  const Lanes by_two = source << 2 | source >> (bits - 2);
  Lanes by_eight = source;
  if constexpr (sizeof(Word) > 1) by_eight = source << 8 | source >> (bits - 8);
  target ^= (((by_one & by_eight) ^ by_two) & mask) ^ key;
}

// Calls `visit(lane)` for each lane of `flags` that is set; every bit of such a lane is.
template <class Word, class Flags, class Visit>
void for_each_set(const Flags& flags, const Visit& visit) {
  constexpr size_t kPerPart = sizeof(uint64_t) / sizeof(Word);
  constexpr uint64_t kLowBits = ~uint64_t{0} / std::numeric_limits<Word>::max();
  const auto parts = std::bit_cast<std::array<uint64_t, kLanes / kPerPart>>(flags);
  for (size_t part = 0; part < parts.size(); ++part) {
    for (uint64_t set = parts[part] & kLowBits; set != 0; set &= set - 1) {
      visit(part * kPerPart + std::countr_zero(set) / (8 * sizeof(Word)));
    }
  }
}

}  // namespace

Permutation::Permutation(uint64_t max_index, uint32_t seed, int rounds)
    : max_index_(max_index), keys_(rounds) {
  if (max_index == 0) return;
  const auto bits = static_cast<int>(std::ceil(std::log2(static_cast<double>(max_index))));
  word_bits_ = std::max(kFewestWordBits, (bits + 1) / 2);
  std::seed_seq{seed}.generate(keys_.begin(), keys_.end());
}

void Permutation::apply(std::span<uint64_t> indices) const {
  if (max_index_ == 0) return;
  if (word_bits_ == kFewestWordBits) {
    walk<uint8_t>(indices);
  } else {
    walk<uint32_t>(indices);
  }
}

// A short dataset needs 65536 / length encryptions for each index, so a lane takes the next index
// as soon as its own is in range.
template <class Word>
void Permutation::walk(std::span<uint64_t> indices) const {
  const int bits = sizeof(Word) == 1 ? kFewestWordBits : word_bits_;
  const auto mask = static_cast<Word>((uint64_t{1} << bits) - 1);
  const auto highest_left = static_cast<Word>(std::min<uint64_t>(max_index_ >> bits, mask));
  using Lanes = typename VectorOf<Word>::Type;
  Lanes left{};
  Lanes right{};
  Lanes busy{};
  std::array<size_t, kLanes> owner{};
  size_t next = 0;
  size_t walking = 0;
  const auto refill = [&](size_t lane) {
    while (next < indices.size() && (indices[next] >> bits) > mask) ++next;
    busy[lane] = next < indices.size();
    if (busy[lane] == 0) return;
    left[lane] = static_cast<Word>(indices[next] >> bits);
    right[lane] = static_cast<Word>(indices[next] & mask);
    owner[lane] = next++;
    ++walking;
  };
  for (size_t lane = 0; lane < kLanes; ++lane) refill(lane);
  while (walking > 0) {
    for (size_t round = 0; round < keys_.size(); round += 2) {
      simon_round(left, right, static_cast<Word>(keys_[round] & mask), bits, mask);
      simon_round(right, left, static_cast<Word>(keys_[round + 1] & mask), bits, mask);
    }
    for_each_set<Word>((busy != 0) & (left <= highest_left), [&](size_t lane) {
      const uint64_t image = uint64_t{left[lane]} << bits | right[lane];
      if (image > max_index_) return;
      indices[owner[lane]] = image;
      --walking;
      refill(lane);
    });
  }
}

}  // namespace headrace
