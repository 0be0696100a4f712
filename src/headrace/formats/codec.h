#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace headrace {

// The values are the bytes that name the codecs in a Riegeli chunk.
enum class Codec : char { kNone = 0, kBrotli = 'b', kZstd = 'z', kSnappy = 's' };

Codec parse_codec(char byte);

struct Compression {
  Codec codec = Codec::kZstd;
  int level = 3;
  std::optional<int> window_log;
};

// A part of a chunk: plain bytes, or their length and then a compressed stream.
class Section {
 public:
  Section(Codec codec, std::string_view stored);

  // As the section claims; check it against a limit before allocating.
  uint64_t decoded_size() const { return decoded_size_; }

  // Fills exactly decoded_size() bytes, or throws a DataError.
  void decode(char* target) const;

 private:
  Codec codec_;
  std::string_view stream_;
  uint64_t decoded_size_;
};

void append_section(std::string& out, const Compression& compression, std::string_view plain);

}  // namespace headrace
