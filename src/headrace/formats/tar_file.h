#pragma once

#include "headrace/data/column.h"
#include "headrace/formats/index_cache.h"

namespace headrace {

IndexCache tar_cache();

// A tar archive in the WebDataset layout. A record is the stretch of the archive that holds one
// sample, which is a run of files whose names differ only after the first dot.
class TarFile final : public RecordFile {
 public:
  explicit TarFile(FilePtr file, IndexCache cache = tar_cache());

  void read(RecordNumbers numbers, std::span<std::string_view> records,
            Arena& arena) const override;
  void will_read(RecordNumbers numbers) const override;

 private:
  IndexedFile stretches_;  // Each sample, and each gap between two.
};

// Turns a column of those records into dicts of `__key__` and each extension's bytes. The `record`
// of a DataError is the row.
ColumnPtr parse_tar_samples(const ColumnPtr& records, Workspace& workspace);

}  // namespace headrace
