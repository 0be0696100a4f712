#pragma once

#include <string>
#include <string_view>

#include "headrace/formats/codec.h"

namespace headrace {

struct ArrayRecordOptions {
  // Parses array_record's writer options, such as "group_size:1,zstd:3". `transpose` is accepted,
  // but chunks are always written simple.
  static ArrayRecordOptions parse(std::string_view text);

  // The normal form that the footer stores.
  std::string text() const;

  size_t group_size = 1;
  Compression compression{Codec::kZstd, 3, 20};
  bool pad_to_block_boundary = false;
};

// Throws where array_record would. Its reader options tune only its own reader.
void check_reader_options(std::string_view text);

}  // namespace headrace
