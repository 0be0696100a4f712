// The input is a chunk's type, its number of records and its decoded size, and then its data.

#include "fuzz.h"
#include "headrace/base/bytes.h"
#include "headrace/formats/chunk_records.h"

namespace headrace {

void fuzz(std::string_view input) {
  static const Limits limits;
  ByteReader reader(input, "the input");
  const auto type = static_cast<riegeli::ChunkType>(reader.byte());
  const uint64_t count = reader.varint() << 8 >> 8;  // A header has seven bytes for it.
  const uint64_t size = reader.varint();
  const riegeli::Chunk chunk = make_chunk(type, reader.rest(), count, size);

  Workspace workspace;
  Arena arena(workspace);
  const std::string_view only = count == 1 ? decode_only_record(chunk, limits, arena, false) : "";
  const riegeli::ChunkRecords records = decode_chunk(chunk, limits);
  std::string joined;
  for (size_t i = 0; i < records.count(); ++i) joined += records[i];
  require(records.count() == count && joined.size() == size && (count != 1 || joined == only));
}

}  // namespace headrace
