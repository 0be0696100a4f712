#include "headrace/formats/chunk_records.h"

#include "headrace/base/bytes.h"
#include "headrace/formats/transposed_chunk.h"

namespace headrace::riegeli {
namespace {

constexpr uint64_t kLongestVarint = 10;

struct SimpleChunk {
  Codec codec;
  std::string_view sizes;
  std::string_view values;
};

SimpleChunk split_simple_chunk(const Chunk& chunk) {
  ByteReader reader(chunk.data, "the chunk");
  const Codec codec = parse_codec(static_cast<char>(reader.byte()));
  const std::string_view sizes = reader.take(reader.varint());
  if (Section(codec, reader.rest()).decoded_size() != chunk.header.decoded_size) {
    fail_data("the chunk's records are not of the size that its header states");
  }
  return {codec, sizes, reader.rest()};
}

ChunkRecords decode_simple_chunk(const Chunk& chunk) {
  const ChunkHeader& header = chunk.header;
  const SimpleChunk parts = split_simple_chunk(chunk);
  const Section sizes_section(parts.codec, parts.sizes);
  if (sizes_section.decoded_size() < header.records ||
      sizes_section.decoded_size() > header.records * kLongestVarint) {
    fail_data("the chunk does not hold the ", header.records, " records that its header states");
  }
  const Buffer sizes(sizes_section.decoded_size());
  sizes_section.decode(sizes.data());

  ChunkRecords records;
  records.ends.reserve(header.records);
  ByteReader reader({sizes.data(), sizes.size()}, "the chunk's list of sizes");
  uint64_t end = 0;
  for (uint64_t i = 0; i < header.records; ++i) {
    const uint64_t size = reader.varint();
    if (size > header.decoded_size - end)
      fail_data("the sizes of the chunk's records do not add up");
    records.ends.push_back(end += size);
  }
  if (!reader.done() || end != header.decoded_size) {
    fail_data("the sizes of the chunk's records do not add up");
  }
  records.values = std::make_shared<Buffer>(header.decoded_size);
  Section(parts.codec, parts.values).decode(records.values->data());
  return records;
}

}  // namespace

void check_limits(const ChunkHeader& header, const Limits& limits) {
  if (header.records == 1) {
    limits.record.check(header.decoded_size, "a record");
  } else {
    limits.chunk.check(header.decoded_size, "a chunk");
    limits.chunk.check(header.records * sizeof(uint64_t), "a chunk's index");
  }
}

ChunkRecords decode_chunk(const Chunk& chunk, const Limits& limits) {
  check_limits(chunk.header, limits);
  if (chunk.header.type == ChunkType::kSimple) return decode_simple_chunk(chunk);
  if (chunk.header.type == ChunkType::kTransposed) return decode_transposed_chunk(chunk);
  const auto type = static_cast<char>(chunk.header.type);
  fail_data("expected a chunk of records, not one of type ", quote({&type, 1}));
}

std::string_view decode_only_record(const Chunk& chunk, const Limits& limits, Arena& arena,
                                    bool lies_in_arena) {
  if (chunk.header.type != ChunkType::kSimple) return arena.copy(decode_chunk(chunk, limits)[0]);
  check_limits(chunk.header, limits);
  // The header gives the record's size, so the list of sizes need not be decompressed.
  const SimpleChunk parts = split_simple_chunk(chunk);
  if (parts.codec == Codec::kNone && lies_in_arena) return parts.values;
  char* record = arena.allocate(chunk.header.decoded_size);
  Section(parts.codec, parts.values).decode(record);
  return {record, chunk.header.decoded_size};
}

std::string encode_simple_chunk(const Compression& compression, std::span<const uint64_t> sizes,
                                std::string_view values) {
  std::string plain_sizes;
  for (const uint64_t size : sizes) append_varint(plain_sizes, size);
  std::string stored_sizes;
  append_section(stored_sizes, compression, plain_sizes);
  std::string data(1, static_cast<char>(compression.codec));
  append_varint(data, stored_sizes.size());
  data += stored_sizes;
  append_section(data, compression, values);
  return data;
}

}  // namespace headrace::riegeli
