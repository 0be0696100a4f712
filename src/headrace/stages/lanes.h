#pragma once

#include "headrace/plan/stream.h"

namespace headrace {

// One host's share of a stream that takes from many lanes in turn. `lanes` are those numbered
// `host`, `host + hosts` and so on, and must keep their history. A lane that has ended is passed
// over, and a failure uses up its lane's turn. docs/lanes.md gives the state's format.
// `mixtures` has a list for each lane, which its states carry for the caller to compare.
StreamPtr make_lanes_stream(const std::vector<StreamPtr>& lanes, int64_t host, int64_t hosts,
                            Json::List mixtures = {});

}  // namespace headrace
