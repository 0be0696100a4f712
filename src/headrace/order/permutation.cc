#include "headrace/order/permutation.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

namespace headrace {
namespace {

constexpr int kFewestWordBits = 8;

// Indices that are encrypted side by side, which the compiler turns into vector instructions.
constexpr size_t kLanes = 16;

template <class Word>
using Lanes = std::array<Word, kLanes>;

template <class Word>
void simon_round(Lanes<Word>& target, const Lanes<Word>& source, Word key, int bits, Word mask) {
  for (size_t lane = 0; lane < kLanes; ++lane) {
    const Word value = source[lane];
    const auto rotated = [&](int by) {
      return static_cast<Word>(value << by | value >> (bits - by));
    };
    target[lane] ^= static_cast<Word>((((rotated(1) & rotated(8)) ^ rotated(2)) & mask) ^ key);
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
  Lanes<Word> left{};
  Lanes<Word> right{};
  Lanes<Word> busy{};
  Lanes<size_t> owner{};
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
      simon_round<Word>(left, right, keys_[round] & mask, bits, mask);
      simon_round<Word>(right, left, keys_[round + 1] & mask, bits, mask);
    }
    Word any_near = 0;
    for (size_t lane = 0; lane < kLanes; ++lane)
      any_near |= busy[lane] & (left[lane] <= highest_left);
    if (any_near == 0) continue;
    for (size_t lane = 0; lane < kLanes; ++lane) {
      const uint64_t image = uint64_t{left[lane]} << bits | right[lane];
      if (busy[lane] == 0 || image > max_index_) continue;
      indices[owner[lane]] = image;
      --walking;
      refill(lane);
    }
  }
}

}  // namespace headrace
