#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "headrace/io/output_file.h"

// The container under ArrayRecord: a run of hashed chunks, interrupted by a block header at every
// multiple of 64 KiB.
namespace headrace::riegeli {

constexpr uint64_t kBlockSize = 65536;
constexpr uint64_t kSignatureSize = 64;

// The most bytes from a chunk's start to the end of its header.
constexpr uint64_t kHeaderSpan = 64;

enum class ChunkType : char { kSignature = 's', kPadding = 'p', kSimple = 'r', kTransposed = 't' };

struct ChunkHeader {
  ChunkType type;
  uint64_t data_size;
  uint64_t data_hash;
  uint64_t records;
  uint64_t decoded_size;
};

struct Chunk {
  ChunkHeader header;
  std::string_view data;
};

// Whether a file begins with these bytes.
bool has_signature(std::string_view start);

// `bytes` is the file from `offset`, where a chunk starts.
ChunkHeader read_header(std::string_view bytes, uint64_t offset);

// The chunk at the front of `bytes`, which is the file from `offset` on and may go on only with
// chunks that hold no records. Verifies every byte, and moves the data together in place.
Chunk read_chunk(std::span<char> bytes, uint64_t offset);

// A chunk with its header filled in. It borrows `data`.
Chunk make_chunk(ChunkType type, std::string_view data, uint64_t records, uint64_t decoded_size);

void write_chunk(OutputFile& file, const Chunk& chunk);
void pad_to_block(OutputFile& file);

}  // namespace headrace::riegeli
