#pragma once

#include "headrace/plan/stage.h"
#include "headrace/plan/stream.h"

namespace headrace {

// Batches consecutive elements. As in Grain, a failure takes with it the batch that it falls in, up
// to that point: no state could say that those elements are still to come.
StreamPtr make_batch_stream(StreamPtr parent, size_t batch_size, bool drop_remainder,
                            CollatorPtr collator, std::shared_ptr<ThreadShare> threads = nullptr);

}  // namespace headrace
