#pragma once

#include <optional>

#include "headrace/stages/packing/format.h"

namespace headrace::packing {

struct BinSettings {
  size_t bins = 1;
  bool best_fit = false;
  size_t most_segments = SIZE_MAX;  // In one row.
  // Shuffles each group's rows. As numpy_permutation() takes it.
  std::optional<std::vector<uint32_t>> seed;
  // An index into the outputs. Shuffled rows are sorted by the mean of its distinct non-zero
  // values.
  std::optional<size_t> group_by;
};

// First fit or best fit. The parent must keep its history.
StreamPtr make_bin_packer(StreamPtr parent, Format format, BinSettings settings,
                          std::shared_ptr<ThreadShare> threads = nullptr);

}  // namespace headrace::packing
