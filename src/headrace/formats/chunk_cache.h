#pragma once

#include <cstdint>
#include <memory>

#include "headrace/base/function_ref.h"
#include "headrace/formats/chunk_records.h"

namespace headrace {

using ChunkRecordsPtr = std::shared_ptr<const riegeli::ChunkRecords>;

// One file's part in the process-wide cache of decoded chunks, which spares decoding a large group
// again for each block. The cache holds a quarter of the process's memory budget, or its newest
// chunk if that is larger.
class ChunkCache {
 public:
  ChunkCache();
  ~ChunkCache();
  ChunkCache(const ChunkCache&) = delete;
  ChunkCache& operator=(const ChunkCache&) = delete;

  // Threads that want the same chunk at the same time share one call of `decode`.
  ChunkRecordsPtr get(size_t chunk, FunctionRef<riegeli::ChunkRecords()> decode) const;

  bool holds(size_t chunk) const;
};

}  // namespace headrace
