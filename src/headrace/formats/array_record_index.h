#pragma once

#include <optional>
#include <string>

#include "headrace/base/settings.h"
#include "headrace/formats/offset_table.h"

namespace headrace {

// What the footer of an ArrayRecord file says about it.
struct ArrayRecordIndex {
  struct Place {
    size_t chunk;
    size_t row;
  };

  Place locate(int64_t record) const;
  uint64_t records_in(size_t chunk) const;

  OffsetTable offsets;  // Of each data chunk, then of the footer.
  uint64_t records = 0;
  uint64_t decoded_bytes = 0;
  uint64_t group_size = 1;
  // The first record of each chunk, then `records`; kept only where the groups differ in size.
  std::vector<uint64_t> firsts;
  bool compressed = true;
  std::optional<std::string> writer_options;
};

// Verifies the signature, and all from the footer to the end of the file.
ArrayRecordIndex read_array_record_index(const File& file, const Limits& limits);

// The records of the footer and of the postscript.
std::string encode_footer_summary(uint64_t chunks, uint64_t records, std::string_view options);
std::string encode_footer_entry(uint64_t offset, uint64_t decoded_size, uint64_t records);
std::string encode_postscript(uint64_t footer_offset);

}  // namespace headrace
