#pragma once

#include "headrace/base/function_ref.h"
#include "headrace/base/settings.h"
#include "headrace/formats/offset_table.h"

namespace headrace::tfrecord {

// Whether the file is a gzip or zlib stream rather than plain records. Throws if it is neither.
bool is_compressed(const File& file);

// The offset of each record, then of the end. Verifies the lengths; payloads wait until they are
// read.
OffsetTable scan_plain(const File& file);

// The same for what a compressed file inflates to, which `sink` receives piece by piece.
OffsetTable scan_compressed(const File& file, const Limits& limits,
                            FunctionRef<void(std::string_view)> sink);

}  // namespace headrace::tfrecord
