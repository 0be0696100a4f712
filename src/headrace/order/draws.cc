#include "headrace/order/draws.h"

namespace headrace {

uint64_t first_philox_draw(PhiloxKey key, uint64_t index) {
  using Wide = unsigned __int128;
  constexpr int kRounds = 10;
  std::array<uint64_t, 4> words = {1, 0, 0, index};  // NumPy counts before it draws.
  for (int round = 0; round < kRounds; ++round) {
    const Wide first = Wide{0xd2e7470ee14c6c93} * words[0];
    const Wide second = Wide{0xca5a826395121157} * words[2];
    words = {static_cast<uint64_t>(second >> 64) ^ words[1] ^ key[0], static_cast<uint64_t>(second),
             static_cast<uint64_t>(first >> 64) ^ words[3] ^ key[1], static_cast<uint64_t>(first)};
    key[0] += 0x9e3779b97f4a7c15;
    key[1] += 0xbb67ae8584caa73b;
  }
  return words[0];
}

}  // namespace headrace
