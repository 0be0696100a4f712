#include "headrace/formats/array_record_index.h"

#include <array>

#include "headrace/formats/chunk_records.h"
#include "headrace/formats/protobuf.h"
#include "headrace/formats/tfrecord_frame.h"
#include "headrace/io/storage.h"

namespace headrace {
namespace {

using riegeli::kBlockSize;

constexpr uint64_t kMagic = 0x71930e704fdae05e;
constexpr uint64_t kVersion = 1;
constexpr const char* kFooter = "the footer";

// Fields 1 to 3 of a message: all that the footer and the postscript have in numbers.
std::array<uint64_t, 3> read_numbers(std::string_view message) {
  std::array<uint64_t, 3> numbers{};
  for (ProtoReader field(message, kFooter); field.next();) {
    for (size_t i = 0; i < numbers.size(); ++i) {
      if (field.is(i + 1, kVarint)) numbers[i] = field.number();
    }
  }
  return numbers;
}

std::optional<std::string_view> find_delimited(std::string_view message, uint64_t number) {
  std::optional<std::string_view> found;
  for (ProtoReader field(message, kFooter); field.next();) {
    if (field.is(number, kDelimited)) found = field.payload();
  }
  return found;
}

void check_start_and_size(const File& file) {
  const std::string start = read_string(file, {0, std::min(file.size(), riegeli::kSignatureSize)});
  if (start.empty()) fail_data("the file is empty, so it is not an ArrayRecord file");
  if (!riegeli::has_signature(start)) {
    fail_data("not an ArrayRecord file: its signature is missing or damaged",
              tfrecord::frame_length(start) ? "; it looks like a TFRecord file" : "");
  }
  if (file.size() % kBlockSize != 0 || file.size() < 2 * kBlockSize) {
    fail_data("the file is cut short, or its writer was not closed: ArrayRecord cannot end at ",
              file.size(), " bytes");
  }
}

struct StoredRecords {
  riegeli::ChunkRecords records;
  bool compressed;
};

StoredRecords read_records(const File& file, Extent extent, const Limits& limits) {
  limits.chunk.check(extent.size, kFooter);
  const Buffer bytes(extent.size);
  read_into(file, extent, bytes.data());
  const riegeli::Chunk chunk = riegeli::read_chunk({bytes.data(), bytes.size()}, extent.offset);
  if (chunk.header.records == 0) fail_data("the chunk at offset ", extent.offset, " is empty");
  return {riegeli::decode_chunk(chunk, limits), !chunk.data.starts_with('\0')};
}

uint64_t read_footer_offset(const File& file, const Limits& limits) {
  const uint64_t postscript = file.size() - kBlockSize;
  try {
    const auto numbers =
        read_numbers(read_records(file, {postscript, kBlockSize}, limits).records[0]);
    if (numbers[1] != kMagic) fail_data("its magic number is missing");
    if (numbers[0] < riegeli::kSignatureSize || numbers[0] >= postscript) {
      fail_data("it points outside the file");
    }
    return numbers[0];
  } catch (const DataError& error) {
    fail_data("the file is cut short, or its postscript is damaged: ", error.cause());
  }
}

void add_chunk(ArrayRecordIndex& index, uint64_t offset, uint64_t records) {
  const size_t chunk = index.offsets.size();
  if (chunk == 0) index.group_size = records;
  const bool regular =
      records > 0 && records <= index.group_size && index.records == chunk * index.group_size;
  if (!regular && index.firsts.empty()) {
    for (size_t i = 0; i < chunk; ++i) index.firsts.push_back(i * index.group_size);
    index.firsts.push_back(index.records);
  }
  index.offsets.push_back(offset);
  index.records += records;
  if (!index.firsts.empty()) index.firsts.push_back(index.records);
}

ArrayRecordIndex parse_footer(const riegeli::ChunkRecords& footer, uint64_t footer_offset) {
  const std::string_view summary = find_delimited(footer[0], 1).value_or("");
  const auto [version, chunks, records] = read_numbers(summary);
  if (version != kVersion) fail_data("version ", version, " of ArrayRecord is not supported");
  ArrayRecordIndex index;
  if (const auto options = find_delimited(summary, 4)) index.writer_options = *options;
  index.offsets.low.reserve(footer.count());
  uint64_t earliest = riegeli::kSignatureSize;
  for (size_t i = 1; i < footer.count(); ++i) {
    const auto [offset, decoded_size, count] = read_numbers(footer[i]);
    if (offset < earliest || offset >= footer_offset || count > footer_offset - offset) {
      fail_data("the footer's entry for chunk ", i - 1, " is out of order or out of range");
    }
    earliest = offset + std::max<uint64_t>(count, 1);
    index.decoded_bytes += decoded_size;
    add_chunk(index, offset, count);
  }
  if (chunks != index.offsets.size() || records != index.records) {
    fail_data("the footer's entries do not add up to its totals");
  }
  index.offsets.push_back(footer_offset);
  return index;
}

}  // namespace

ArrayRecordIndex::Place ArrayRecordIndex::locate(int64_t record) const {
  const auto number = static_cast<uint64_t>(record);
  if (!firsts.empty()) {
    const size_t chunk =
        std::upper_bound(firsts.begin(), firsts.end(), number) - firsts.begin() - 1;
    return {chunk, number - firsts[chunk]};
  }
  return group_size == 1 ? Place{number, 0} : Place{number / group_size, number % group_size};
}

uint64_t ArrayRecordIndex::records_in(size_t chunk) const {
  if (!firsts.empty()) return firsts[chunk + 1] - firsts[chunk];
  return std::min(group_size, records - chunk * group_size);
}

ArrayRecordIndex read_array_record_index(const File& file, const Limits& limits) {
  // The footer nearly always lies in the block before the postscript, so one round trip will do.
  const uint64_t tail = std::min(file.size(), 2 * kBlockSize);
  const std::array<Extent, 2> ends{{{0, riegeli::kSignatureSize}, {file.size() - tail, tail}}};
  const Fetches fetches([&] {
    if (is_remote(file.path())) file.will_read(ends);
  });
  check_start_and_size(file);
  const uint64_t offset = read_footer_offset(file, limits);
  try {
    const StoredRecords footer =
        read_records(file, {offset, file.size() - kBlockSize - offset}, limits);
    ArrayRecordIndex index = parse_footer(footer.records, offset);
    index.compressed = footer.compressed;
    return index;
  } catch (const DataError& error) {
    fail_data("the footer cannot be read: ", error.cause());
  }
}

std::string encode_footer_summary(uint64_t chunks, uint64_t records, std::string_view options) {
  std::string summary;
  append_varint_field(summary, 1, kVersion);
  append_varint_field(summary, 2, chunks);
  append_varint_field(summary, 3, records);
  append_delimited_field(summary, 4, options);
  std::string message;
  append_delimited_field(message, 1, summary);
  return message;
}

std::string encode_footer_entry(uint64_t offset, uint64_t decoded_size, uint64_t records) {
  std::string message;
  append_varint_field(message, 1, offset);
  append_varint_field(message, 2, decoded_size);
  append_varint_field(message, 3, records);
  return message;
}

std::string encode_postscript(uint64_t footer_offset) {
  std::string message;
  append_varint_field(message, 1, footer_offset);
  append_varint_field(message, 2, kMagic);
  return message;
}

}  // namespace headrace
