#include "headrace/formats/array_record_reader.h"

#include <utility>

namespace headrace {

ArrayRecordFile::ArrayRecordFile(FilePtr file, Limits limits)
    : file_(std::move(file)), limits_(limits) {
  try {
    index_ = read_array_record_index(*file_, limits_);
  } catch (const DataError& error) {
    throw error.located(file_->name());
  }
  // The footer's sizes are only a hint, so they must not cause a large allocation by themselves.
  constexpr uint64_t kPlausibleRatio = 16;
  const uint64_t stored = index_.offsets[index_.offsets.size() - 1];
  const bool read_in_place = !index_.compressed && index_.group_size == 1;
  set_size(static_cast<int64_t>(index_.records),
           read_in_place ? stored : std::min(index_.decoded_bytes, stored * kPlausibleRatio));
}

void ArrayRecordFile::read(RecordNumbers numbers, std::span<std::string_view> records,
                           Arena& arena) const {
  size_t done = 0;
  try {
    if (index_.group_size == 1 && index_.firsts.empty()) {
      read_single(numbers, records, arena, done);
    } else {
      read_grouped(numbers, records, arena, done);
    }
  } catch (const DataError& error) {
    throw error.located(file_->name(), numbers[done]);
  }
}

void ArrayRecordFile::will_read(RecordNumbers numbers) const {
  file_->will_read(extents_of(numbers));
}

// Of the chunks that have to be read from the file.
std::vector<Extent> ArrayRecordFile::extents_of(RecordNumbers numbers) const {
  std::vector<Extent> extents;
  extents.reserve(numbers.size());
  size_t previous = SIZE_MAX;
  const bool is_grouped = index_.group_size != 1 || !index_.firsts.empty();
  for (const int64_t number : numbers) {
    const size_t chunk = index_.locate(number).chunk;
    if (std::exchange(previous, chunk) != chunk && !(is_grouped && cache_.holds(chunk)))
      extents.push_back(index_.offsets.extent(chunk));
  }
  return extents;
}

// Refuses a chunk that is over a limit before the memory to read it is taken.
void ArrayRecordFile::check_size(Extent extent) const {
  if (extent.size <= std::min(limits_.record.bytes(), limits_.chunk.bytes())) return;
  const Extent start{extent.offset, std::min(extent.size, riegeli::kHeaderSpan)};
  const auto header = riegeli::read_header(read_string(*file_, start), extent.offset);
  riegeli::check_limits(header, limits_);
  if (extent.size / 4 > header.decoded_size + 4 * header.records + riegeli::kBlockSize) {
    limits_.chunk.check(extent.size, "a stored chunk");
  }
}

riegeli::Chunk ArrayRecordFile::verified_chunk(size_t chunk, Extent extent, char* bytes) const {
  const riegeli::Chunk found = riegeli::read_chunk({bytes, extent.size}, extent.offset);
  if (found.header.records != index_.records_in(chunk)) {
    fail_data("the chunk at offset ", extent.offset, " holds ", found.header.records,
              " records, but the footer lists ", index_.records_in(chunk));
  }
  return found;
}

void ArrayRecordFile::read_single(RecordNumbers numbers, std::span<std::string_view> records,
                                  Arena& arena, size_t& done) const {
  const std::vector<Extent> extents = extents_of(numbers);
  for (size_t next = 0; done < numbers.size(); ++done) {
    if (done == 0 || numbers[done] != numbers[done - 1]) check_size(extents[next++]);
  }
  done = 0;
  Arena scratch(arena.workspace());
  const bool in_place = !index_.compressed;
  const std::vector<char*> places = read_merged(*file_, extents, in_place ? arena : scratch);
  for (size_t next = 0; done < numbers.size(); ++done) {
    if (done > 0 && numbers[done] == numbers[done - 1]) {
      records[done] = records[done - 1];
      continue;
    }
    const riegeli::Chunk chunk = verified_chunk(numbers[done], extents[next], places[next]);
    records[done] = riegeli::decode_only_record(chunk, limits_, arena, in_place);
    ++next;
  }
}

void ArrayRecordFile::read_grouped(RecordNumbers numbers, std::span<std::string_view> records,
                                   Arena& arena, size_t& done) const {
  ChunkRecordsPtr group;
  size_t current = SIZE_MAX;
  for (; done < numbers.size(); ++done) {
    const ArrayRecordIndex::Place place = index_.locate(numbers[done]);
    if (std::exchange(current, place.chunk) != place.chunk) {
      group = cache_.get(current, [&] {
        const Extent extent = index_.offsets.extent(current);
        check_size(extent);
        const Buffer bytes(extent.size);
        read_into(*file_, extent, bytes.data());
        return riegeli::decode_chunk(verified_chunk(current, extent, bytes.data()), limits_);
      });
    }
    const std::string_view record = (*group)[place.row];
    limits_.record.check(record.size(), "a record");
    records[done] = arena.copy(record);  // So that a block does not pin whole chunks.
  }
}

}  // namespace headrace
