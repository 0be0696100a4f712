#pragma once

#include "headrace/io/file.h"
#include "headrace/plan/stream.h"

namespace headrace {

// The records of a plain or compressed TFRecord file, in order. A damaged payload is one failure.
// After any other fault the next record cannot be found, so that failure comes again and again.
StreamPtr make_tfrecord_stream(FilePtr file);

}  // namespace headrace
