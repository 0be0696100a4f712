#pragma once

#include <string>
#include <vector>

#include "headrace/base/settings.h"
#include "headrace/formats/codec.h"
#include "headrace/formats/riegeli.h"

namespace headrace::riegeli {

// The records of a chunk, back to back.
struct ChunkRecords {
  size_t count() const { return ends.size(); }

  std::string_view operator[](size_t index) const {
    const uint64_t begin = index == 0 ? 0 : ends[index - 1];
    return {values->data() + begin, ends[index] - begin};
  }

  size_t bytes() const { return values->size() + ends.size() * sizeof ends[0]; }

  BufferPtr values;
  std::vector<uint64_t> ends;
};

// Refuses a chunk that is too large to decode, from its header alone.
void check_limits(const ChunkHeader& header, const Limits& limits);

// Decodes a simple or transposed chunk.
ChunkRecords decode_chunk(const Chunk& chunk, const Limits& limits);

// Decodes a chunk of one record into `arena`. If `lies_in_arena`, the result may point into the
// chunk.
std::string_view decode_only_record(const Chunk& chunk, const Limits& limits, Arena& arena,
                                    bool lies_in_arena);

// The data of a simple chunk whose records lie back to back in `values`.
std::string encode_simple_chunk(const Compression& compression, std::span<const uint64_t> sizes,
                                std::string_view values);

}  // namespace headrace::riegeli
