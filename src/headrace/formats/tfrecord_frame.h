#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "headrace/base/bytes.h"
#include "headrace/base/checksum.h"

// A record is framed as its length, the length's checksum, the payload and the payload's checksum.
namespace headrace::tfrecord {

constexpr size_t kHeaderSize = 12;
constexpr size_t kTrailerSize = 4;
constexpr size_t kFrameOverhead = kHeaderSize + kTrailerSize;

// The length of the payload, if `bytes` begins with a sound header.
inline std::optional<uint64_t> frame_length(std::string_view bytes) {
  if (bytes.size() < kHeaderSize ||
      masked_crc32c(bytes.substr(0, 8)) != load<uint32_t>(&bytes[8])) {
    return std::nullopt;
  }
  return load<uint64_t>(bytes.data());
}

inline std::array<char, kHeaderSize> frame_header(uint64_t length) {
  std::array<char, kHeaderSize> header{};
  store(header.data(), length);
  store(&header[8], masked_crc32c({header.data(), 8}));
  return header;
}

// Verifies a whole frame.
inline std::string_view frame_payload(std::string_view frame) {
  if (frame.size() < kFrameOverhead || frame_length(frame) != frame.size() - kFrameOverhead) {
    fail_data("checksum mismatch in the record's length");
  }
  const std::string_view payload = frame.substr(kHeaderSize, frame.size() - kFrameOverhead);
  if (masked_crc32c(payload) != load<uint32_t>(payload.data() + payload.size())) {
    fail_data("checksum mismatch in the record's data");
  }
  return payload;
}

}  // namespace headrace::tfrecord
