#pragma once

#include <optional>

#include "headrace/order/mixture.h"
#include "headrace/plan/stream.h"

namespace headrace {

// Takes from its parents in Mixture's order, and ends for good when the chosen one has ended; as in
// Grain, also when it fails, unless `survives_errors`. With `names`, the state keeps the parents
// under those, and they may come and go between a save and a restore.
StreamPtr make_mix_stream(std::vector<StreamPtr> parents, const Phases& phases,
                          std::optional<std::vector<std::string>> names, bool survives_errors);

}  // namespace headrace
