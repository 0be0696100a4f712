#include "headrace/formats/riegeli.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <string>

#include "headrace/base/bytes.h"
#include "headrace/base/checksum.h"

namespace headrace::riegeli {
namespace {

constexpr uint64_t kBlockHeaderSize = 24;
constexpr uint64_t kChunkHeaderSize = 40;
constexpr uint64_t kBlockPayload = kBlockSize - kBlockHeaderSize;

using BlockHeader = std::array<uint64_t, 3>;
using StoredChunkHeader = std::array<uint64_t, 5>;

template <size_t kWords>
std::string_view as_bytes(const std::array<uint64_t, kWords>& words) {
  return {reinterpret_cast<const char*>(words.data()), sizeof words};
}

// Both kinds of header begin with the hash of their other words.
template <size_t kWords>
uint64_t header_hash(const std::array<uint64_t, kWords>& words) {
  return riegeli_hash(as_bytes(words).substr(8));
}

bool is_within_block_header(uint64_t offset) {
  return (offset - 1) % kBlockSize < kBlockHeaderSize;
}

uint64_t next_boundary(uint64_t offset) {
  return (offset + kBlockSize - 1) / kBlockSize * kBlockSize;
}

// The offset that follows `count` bytes of a chunk from `offset`.
uint64_t advance(uint64_t offset, uint64_t count) {
  const uint64_t crossed = (count + (offset + kBlockPayload - 1) % kBlockSize) / kBlockPayload;
  return offset + count + crossed * kBlockHeaderSize;
}

// A chunk takes at least a byte for each record.
uint64_t chunk_end(uint64_t begin, const ChunkHeader& header) {
  uint64_t least = begin + header.records;
  if (is_within_block_header(least)) least += kBlockHeaderSize + 1 - least % kBlockSize;
  return std::max(least, advance(begin, kChunkHeaderSize + header.data_size));
}

BlockHeader block_header(uint64_t boundary, uint64_t begin, uint64_t end) {
  BlockHeader header = {0, boundary - begin, end - boundary};
  header[0] = header_hash(header);
  return header;
}

// Calls `visit(offset, size)` for each run between the block headers in begin..end.
template <class Visit>
void for_each_run(uint64_t begin, uint64_t end, const Visit& visit) {
  while (begin < end) {
    if (begin % kBlockSize == 0) begin += kBlockHeaderSize;
    const uint64_t stop = std::min(end, next_boundary(begin));
    visit(begin, stop - begin);
    begin = stop;
  }
}

struct PlacedChunk {
  Chunk chunk;
  uint64_t end;
};

PlacedChunk read_one_chunk(std::span<char> bytes, uint64_t begin) {
  const auto at = [&](uint64_t offset) { return bytes.data() + (offset - begin); };
  const ChunkHeader header = read_header({bytes.data(), bytes.size()}, begin);
  if (header.data_size > bytes.size() || chunk_end(begin, header) - begin > bytes.size()) {
    fail_data("the chunk at offset ", begin, " runs past the place where it should end");
  }
  const uint64_t end = chunk_end(begin, header);
  for (uint64_t boundary = next_boundary(begin); boundary < end; boundary += kBlockSize) {
    if (load<BlockHeader>(at(boundary)) != block_header(boundary, begin, end)) {
      fail_data("the block header at offset ", boundary, " is damaged");
    }
  }
  const uint64_t data_begin = advance(begin, kChunkHeaderSize);
  const uint64_t data_end = advance(data_begin, header.data_size);
  for_each_run(data_end, end, [&](uint64_t offset, uint64_t size) {
    if (std::string_view(at(offset), size).find_first_not_of('\0') != std::string_view::npos) {
      fail_data("the padding of the chunk at offset ", begin, " is damaged");
    }
  });
  char* joined = at(data_begin);
  for_each_run(data_begin, data_end, [&](uint64_t offset, uint64_t size) {
    if (joined != at(offset)) std::memmove(joined, at(offset), size);
    joined += size;
  });
  const std::string_view data(at(data_begin), header.data_size);
  if (riegeli_hash(data) != header.data_hash) {
    fail_data("checksum mismatch in the data of the chunk at offset ", begin);
  }
  return {{header, data}, end};
}

}  // namespace

bool has_signature(std::string_view start) {
  static constexpr std::array<uint64_t, 8> kSignature = {
      0x3f4a880dd170af83, 0, 64, 0xa9e187923cc2ba91, 0, 0x72c3b1e9c0139fe1, 0x73, 0};
  return start.starts_with(as_bytes(kSignature));
}

ChunkHeader read_header(std::string_view bytes, uint64_t offset) {
  const uint64_t end = advance(offset, kChunkHeaderSize);
  if (is_within_block_header(offset) || end - offset > bytes.size()) {
    fail_data("no chunk can start at offset ", offset);
  }
  StoredChunkHeader stored{};
  char* joined = reinterpret_cast<char*>(stored.data());
  for_each_run(offset, end, [&](uint64_t run, uint64_t size) {
    joined = copy_bytes(joined, bytes.substr(run - offset, size));
  });
  if (stored[0] != header_hash(stored)) {
    fail_data("checksum mismatch in the header of the chunk at offset ", offset);
  }
  return {static_cast<ChunkType>(stored[3] & 0xff), stored[1], stored[2], stored[3] >> 8,
          stored[4]};
}

Chunk read_chunk(std::span<char> bytes, uint64_t offset) {
  const PlacedChunk first = read_one_chunk(bytes, offset);
  for (uint64_t next = first.end; next - offset < bytes.size();) {
    const PlacedChunk filler = read_one_chunk(bytes.subspan(next - offset), next);
    if (filler.chunk.header.records != 0) {
      fail_data("the chunk at offset ", next, " holds records that the index does not list");
    }
    next = filler.end;
  }
  return first.chunk;
}

Chunk make_chunk(ChunkType type, std::string_view data, uint64_t records, uint64_t decoded_size) {
  return {{type, data.size(), riegeli_hash(data), records, decoded_size}, data};
}

void write_chunk(OutputFile& file, const Chunk& chunk) {
  const ChunkHeader& header = chunk.header;
  const uint64_t begin = file.size();
  const uint64_t end = chunk_end(begin, header);
  const auto write = [&](std::string_view bytes) {
    while (!bytes.empty()) {
      if (file.size() % kBlockSize == 0)
        file.write(as_bytes(block_header(file.size(), begin, end)));
      const std::string_view run = bytes.substr(0, kBlockSize - file.size() % kBlockSize);
      file.write(run);
      bytes.remove_prefix(run.size());
    }
  };
  StoredChunkHeader stored = {0, header.data_size, header.data_hash,
                              header.records << 8 | static_cast<uint8_t>(header.type),
                              header.decoded_size};
  stored[0] = header_hash(stored);
  write(as_bytes(stored));
  write(chunk.data);
  for_each_run(file.size(), end, [&](uint64_t, uint64_t size) { write(std::string(size, '\0')); });
}

void pad_to_block(OutputFile& file) {
  uint64_t gap = next_boundary(file.size()) - file.size();
  if (gap == 0) return;
  if (gap < kChunkHeaderSize) gap += kBlockPayload;
  const std::string zeros(gap - kChunkHeaderSize, '\0');
  write_chunk(file, make_chunk(ChunkType::kPadding, zeros, 0, 0));
}

}  // namespace headrace::riegeli
