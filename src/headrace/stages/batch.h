#pragma once

#include "headrace/plan/stage.h"
#include "headrace/plan/stream.h"

namespace headrace {

// Grain's default batching; see stack(). With `foreign`, the elements may hold the host's objects.
CollatorPtr make_stacker(std::string name = "batch", ForeignStack foreign = nullptr);

// `batches` batches in each epoch of the parent, the last perhaps short.
IndexStagePtr make_batch(Position parent_length, Position batch_size, Position batches,
                         CollatorPtr collator);

}  // namespace headrace
