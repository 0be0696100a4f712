#pragma once

#include <cstdint>
#include <string_view>

namespace headrace {

// CRC-32C, masked as TFRecord stores it.
uint32_t masked_crc32c(std::string_view bytes);

// HighwayHash under Riegeli's key.
uint64_t riegeli_hash(std::string_view bytes);

// XXH3, for our own files.
uint64_t content_hash(std::string_view bytes, uint64_t seed = 0);

}  // namespace headrace
