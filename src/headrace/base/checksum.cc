#include "headrace/base/checksum.h"

#include <highwayhash/c_bindings.h>
#include <isa-l/crc.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>

namespace headrace {

uint32_t masked_crc32c(std::string_view bytes) {
  constexpr size_t kLongestCall = size_t{1} << 30;  // ISA-L takes the length as an int.
  uint32_t crc = ~uint32_t{0};
  while (!bytes.empty()) {
    const size_t count = std::min(bytes.size(), kLongestCall);
    crc = crc32_iscsi(reinterpret_cast<unsigned char*>(const_cast<char*>(bytes.data())),
                      static_cast<int>(count), crc);
    bytes.remove_prefix(count);
  }
  return std::rotr(~crc, 15) + 0xa282ead8;
}

uint64_t riegeli_hash(std::string_view bytes) {
  alignas(32) static constexpr std::array<uint64_t, 4> kKey = {
      0x2f696c6567656952, 0x0a7364726f636572, 0x2f696c6567656952, 0x0a7364726f636572};
  return HighwayHash64(kKey.data(), bytes.empty() ? "" : bytes.data(), bytes.size());
}

uint64_t content_hash(std::string_view bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

}  // namespace headrace
