#pragma once

#include "headrace/formats/array_record_index.h"
#include "headrace/formats/chunk_cache.h"
#include "headrace/formats/record_file.h"

namespace headrace {

class ArrayRecordFile final : public RecordFile {
 public:
  // Reads the index.
  explicit ArrayRecordFile(FilePtr file, Limits limits = {});

  void read(RecordNumbers numbers, std::span<std::string_view> records,
            Arena& arena) const override;
  void will_read(RecordNumbers numbers) const override;

  // Files from before 2023 store none.
  const std::optional<std::string>& writer_options() const { return index_.writer_options; }

 private:
  std::vector<Extent> extents_of(RecordNumbers numbers) const;
  void check_size(Extent extent) const;
  riegeli::Chunk verified_chunk(size_t chunk, Extent extent, char* bytes) const;
  void read_single(RecordNumbers numbers, std::span<std::string_view> records, Arena& arena,
                   size_t& done) const;
  void read_grouped(RecordNumbers numbers, std::span<std::string_view> records, Arena& arena,
                    size_t& done) const;

  const FilePtr file_;
  const Limits limits_;
  ArrayRecordIndex index_;
  ChunkCache cache_;
};

}  // namespace headrace
