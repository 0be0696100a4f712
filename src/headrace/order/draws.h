#pragma once

#include <array>
#include <cstdint>

namespace headrace {

using PhiloxKey = std::array<uint64_t, 2>;

// The first raw draw of NumPy's Philox generator with the counter (0, 0, 0, index), which is the
// generator that `random_map` hands out.
uint64_t first_philox_draw(PhiloxKey key, uint64_t index);

// The random numbers of one operator for one element, all spun from one raw draw by SplitMix64.
// Users' streams depend on every detail here.
class Draws {
 public:
  explicit Draws(uint64_t seed) : state_(seed) {}

  uint64_t next() {
    uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
  }

  // In [0, 1).
  double uniform() { return static_cast<double>(next() >> 11) * 0x1p-53; }
  double uniform(double low, double high) { return low + (high - low) * uniform(); }
  bool chance(double probability) { return uniform() < probability; }

  // In [0, count).
  int64_t below(int64_t count) {
    return static_cast<int64_t>(static_cast<unsigned __int128>(next()) * count >> 64);
  }

 private:
  uint64_t state_;
};

}  // namespace headrace
