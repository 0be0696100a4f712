#include "headrace/order/numpy_random.h"

#include <array>
#include <bit>
#include <numeric>

namespace headrace {
namespace {

using Wide = unsigned __int128;

std::vector<uint32_t> sum_of(std::span<const uint32_t> seed, Wide carry) {
  std::vector<uint32_t> words;
  for (size_t i = 0; i < seed.size() || carry > 0; ++i, carry >>= 32) {
    if (i < seed.size()) carry += seed[i];
    words.push_back(static_cast<uint32_t>(carry));
  }
  return words;
}

// A hash whose key moves on with each use.
struct RollingHash {
  uint32_t operator()(uint32_t value) {
    value ^= key;
    key *= factor;
    value *= key;
    return value ^ (value >> 16);
  }

  uint32_t key;
  uint32_t factor;
};

// NumPy's `SeedSequence(entropy).generate_state(4, uint64)`.
std::array<uint64_t, 4> expand_seed(std::span<const uint32_t> entropy) {
  RollingHash absorb{0x43b0d7e5, 0x931e8875};
  std::array<uint32_t, 4> pool{};
  const auto stir = [&](uint32_t& word, uint32_t with) {
    word = 0xca01f9dd * word - 0x4973f715 * absorb(with);
    word ^= word >> 16;
  };
  for (size_t i = 0; i < pool.size(); ++i) pool[i] = absorb(i < entropy.size() ? entropy[i] : 0);
  for (size_t from = 0; from < pool.size(); ++from) {
    for (size_t to = 0; to < pool.size(); ++to) {
      if (to != from) stir(pool[to], pool[from]);
    }
  }
  for (size_t from = pool.size(); from < entropy.size(); ++from) {
    for (uint32_t& word : pool) stir(word, entropy[from]);
  }
  RollingHash squeeze{0x8b51f9dd, 0x58f38ded};
  std::array<uint64_t, 4> state{};
  for (size_t i = 0; i < 2 * state.size(); ++i)
    state[i / 2] |= uint64_t{squeeze(pool[i % pool.size()])} << (i % 2 * 32);
  return state;
}

class Pcg64 {
 public:
  explicit Pcg64(const std::array<uint64_t, 4>& seed)
      : increment_(join(seed[2], seed[3]) << 1 | 1), state_(increment_ + join(seed[0], seed[1])) {
    step();
  }

  // Each output serves two draws, its low half first.
  uint32_t draw() {
    has_spare_ = !has_spare_;
    if (!has_spare_) return static_cast<uint32_t>(output_ >> 32);
    step();
    output_ =
        std::rotr(static_cast<uint64_t>(state_ >> 64 ^ state_), static_cast<int>(state_ >> 122));
    return static_cast<uint32_t>(output_);
  }

 private:
  static Wide join(uint64_t high, uint64_t low) { return Wide{high} << 64 | low; }
  void step() { state_ = state_ * join(0x2360ed051fc65da4, 0x4385df649fccf645) + increment_; }

  const Wide increment_;
  Wide state_;
  uint64_t output_ = 0;
  bool has_spare_ = false;
};

}  // namespace

std::vector<size_t> numpy_permutation(size_t count, std::span<const uint32_t> seed,
                                      uint64_t offset) {
  std::vector<size_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  Pcg64 generator(expand_seed(sum_of(seed, offset)));
  for (size_t left = count; left > 1; --left) {
    const size_t mask = std::bit_ceil(left) - 1;
    size_t chosen = left;
    while (chosen >= left) chosen = generator.draw() & mask;
    std::swap(order[left - 1], order[chosen]);
  }
  return order;
}

}  // namespace headrace
