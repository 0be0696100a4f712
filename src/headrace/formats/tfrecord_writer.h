#pragma once

#include <optional>

#include "headrace/formats/record_file.h"
#include "headrace/io/file.h"

namespace headrace {

enum class ZlibContainer { kGzip, kZlib };

// Any compression runs on the thread pool.
std::unique_ptr<RecordWriter> make_tfrecord_writer(
    FilePath path, std::optional<ZlibContainer> compression = std::nullopt);

}  // namespace headrace
