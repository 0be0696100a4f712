#include "headrace/stages/packing/balance.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "headrace/plan/narrowing.h"

namespace headrace::packing {
namespace {

// SplitMix64's output for the state `key + word`.
uint64_t scrambled(uint64_t key, uint64_t word) {
  uint64_t bits = key + (word + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

// A Feistel permutation of 0..size-1, repeated until the result is in range. Unlike a Permutation
// it costs nothing to set up and little on a few members, and each class and epoch needs its own.
Position permuted(Position index, Position size, uint64_t key) {
  const int bits = std::max<int>(4, std::bit_width(static_cast<uint64_t>(size - 1)));
  const int low_bits = bits / 2;
  const uint64_t low_mask = (uint64_t{1} << low_bits) - 1;
  const uint64_t high_mask = (uint64_t{1} << (bits - low_bits)) - 1;
  const uint64_t rounds = bits < 12 ? 8 : 4;  // Narrow halves mix slowly.
  auto image = static_cast<uint64_t>(index);
  while (true) {
    uint64_t high = image >> low_bits;
    uint64_t low = image & low_mask;
    for (uint64_t round = 0; round < rounds; round += 2) {
      high = (high + scrambled(key, low * rounds + round)) & high_mask;
      low = (low + scrambled(key, high * rounds + round + 1)) & low_mask;
    }
    image = high << low_bits | low;
    if (std::cmp_less(image, size)) return static_cast<Position>(image);
  }
}

class Balance final : public IndexStage, public PassesElements {
 public:
  Balance(Position parent_length, Classes classes, Position quota, uint32_t seed)
      : IndexStage("balance"),
        parent_length_(parent_length),
        classes_(std::move(classes)),
        quota_(quota),
        length_(quota * (std::ssize(classes_.starts) - 1)),
        seed_(seed) {
    meter().detail = concat(quota, " of each of ", classes_.starts.size() - 1, " classes");
  }

  Routes route(PositionSpan positions) const override {
    Routes routes;
    Positions& chosen = routes.branches.emplace_back().positions;
    chosen.reserve(positions.size());
    for (const Position position : positions) {
      const auto [epoch, offset] = split_epoch(position, length_);
      const uint64_t key = scrambled(scrambled(0, seed_), static_cast<uint64_t>(epoch));
      const Position place = permuted(offset, length_, key);
      const Position label = place / quota_;
      const Position turn = place % quota_;
      const Position start = classes_.starts[label];
      const Position size = classes_.starts[label + 1] - start;
      Position member = turn % size;
      if (turn - member + size > quota_)
        member = permuted(member, size, scrambled(~key, static_cast<uint64_t>(label)));
      chosen.push_back(join_epoch(epoch, parent_length_, classes_.members[start + member]));
    }
    return routes;
  }

 private:
  const Position parent_length_;
  const Classes classes_;
  const Position quota_;
  const Position length_;
  const uint32_t seed_;
};

}  // namespace

IndexStagePtr make_balance(Position parent_length, Classes classes, Position quota, uint32_t seed) {
  return std::make_shared<Balance>(parent_length, std::move(classes), quota, seed);
}

}  // namespace headrace::packing
