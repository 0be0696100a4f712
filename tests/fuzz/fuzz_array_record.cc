// Checksums would stop every mutation at the door, so the input describes a file rather than being
// one. It holds a patch (offset, length, bytes) and the offset of a chunk header to hash again
// after patching; then chunks (type, records, decoded size, length, data), the last being the
// footer.

#include <filesystem>

#include "fuzz.h"
#include "headrace/base/bytes.h"
#include "headrace/base/checksum.h"
#include "headrace/formats/array_record_reader.h"

namespace headrace {
namespace {

using riegeli::ChunkType;

std::string assemble(ByteReader& input) {
  constexpr uint64_t kMostRecords = 70'000;  // Each takes a byte of the file.
  OutputFile file((std::filesystem::temp_directory_path() / "never-published").string());
  write_chunk(file, make_chunk(ChunkType::kSignature, "", 0, 0));
  uint64_t footer = 0;
  while (!input.done() && file.size() < 3 * riegeli::kBlockSize) {
    const auto type = static_cast<ChunkType>(input.byte());
    const uint64_t records = input.varint() % kMostRecords;
    const uint64_t decoded_size = input.varint();
    footer = file.size();
    write_chunk(file, make_chunk(type, input.take(input.varint()), records, decoded_size));
  }
  riegeli::pad_to_block(file);
  const std::string postscript = encode_postscript(footer);
  const std::string data = riegeli::encode_simple_chunk(
      {Codec::kNone, 0, std::nullopt}, std::array<uint64_t, 1>{postscript.size()}, postscript);
  write_chunk(file, make_chunk(ChunkType::kSimple, data, 1, postscript.size()));
  riegeli::pad_to_block(file);
  return read_string(*file.reopen(), {0, file.size()});
}

}  // namespace

void fuzz(std::string_view input) {
  ByteReader reader(input, "the input");
  const uint64_t patch_offset = reader.varint();
  const std::string_view patch = reader.take(reader.varint());
  const uint64_t header_offset = reader.varint();
  std::string bytes = assemble(reader);

  char* target = &bytes[patch_offset % bytes.size()];
  copy_bytes(target, patch.substr(0, bytes.data() + bytes.size() - target));
  char* header = &bytes[header_offset % (bytes.size() - 40)];
  store(header, riegeli_hash({header + 8, 32}));

  read_alone_and_together(ArrayRecordFile(memory_file(bytes)));
}

}  // namespace headrace
