#pragma once

#include "headrace/formats/chunk_records.h"

namespace headrace::riegeli {

// A transposed chunk stores each field of its protocol buffers in a buffer of its own, with a state
// machine that puts the records together again from back to front. Memory and time are bounded by
// the sizes in the chunk's header, which the caller checks.
ChunkRecords decode_transposed_chunk(const Chunk& chunk);

}  // namespace headrace::riegeli
