#pragma once

#include "headrace/formats/record_file.h"
#include "headrace/formats/tfrecord_cache.h"

namespace headrace {

// Opens a plain, gzip or zlib TFRecord file for random access, indexing it unless `cache` has.
RecordFilePtr open_tfrecord(FilePtr file, tfrecord::IndexCache cache = {});

}  // namespace headrace
