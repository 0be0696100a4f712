#pragma once

#include "headrace/formats/index_cache.h"

namespace headrace {

IndexCache tfrecord_cache();

// Opens a plain, gzip or zlib TFRecord file for random access, indexing it unless `cache` has.
RecordFilePtr open_tfrecord(FilePtr file, IndexCache cache = tfrecord_cache());

}  // namespace headrace
