#pragma once

#include "headrace/engine/task_window.h"
#include "headrace/plan/stream.h"

namespace headrace {

// The first `length` positions of a plan as a stream, without its holes unless `keep_holes`.
StreamPtr make_map_stream(NodePtr plan, Position length, const ReadSettings& settings = {},
                          const Resources& resources = Resources(), bool keep_holes = false);

}  // namespace headrace
