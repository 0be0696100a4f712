#pragma once

#include <optional>

#include "headrace/formats/record_file.h"
#include "headrace/formats/zlib_stream.h"

namespace headrace {

std::unique_ptr<RecordWriter> make_tfrecord_writer(
    FilePath path, std::optional<ZlibContainer> compression = std::nullopt);

}  // namespace headrace
