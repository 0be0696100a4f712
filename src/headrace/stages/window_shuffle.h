#pragma once

#include "headrace/plan/stage.h"
#include "headrace/plan/stream.h"

namespace headrace {

// Permutes each window of positions. Where one spans the end of an epoch, each side keeps its own.
IndexStagePtr make_window_shuffle(Position length, Position window_size, uint32_t seed);

// Also takes the states of Grain 0.2.18. The parent must keep its history.
StreamPtr make_window_shuffle_stream(StreamPtr parent, size_t window_size, uint32_t seed,
                                     bool reverse);

}  // namespace headrace
