#pragma once

#include "headrace/plan/stage.h"
#include "headrace/plan/stream.h"

namespace headrace {

// The limit is a matter of order, which a random-access plan lacks. So this only marks failures,
// and whoever takes the plan's slots asks their ledger whether they are holes.
IndexStagePtr make_skip_errors(double max_fraction);

StreamPtr make_skip_errors_stream(StreamPtr parent, double max_fraction);

}  // namespace headrace
