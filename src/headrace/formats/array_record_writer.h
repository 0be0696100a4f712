#pragma once

#include "headrace/formats/array_record_options.h"
#include "headrace/formats/record_file.h"
#include "headrace/io/file.h"

namespace headrace {

// Compresses on the thread pool, while the caller goes on.
std::unique_ptr<RecordWriter> make_array_record_writer(FilePath path,
                                                       const ArrayRecordOptions& options = {});

}  // namespace headrace
