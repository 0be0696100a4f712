#pragma once

#include "headrace/stages/packing/format.h"

namespace headrace::packing {

struct SplitSettings {
  bool splits_full_rows = true;  // If not, an example that fills a row gets one of its own.
  size_t unit = 1;               // The stages downstream batch this many rows.
  Owner pair_original;           // For the state's pairs, so that the host makes tuples of them.
  bool follows_mixture = false;  // Other weights may put other examples where a state points.
};

// Concatenates the examples, and cuts them where a row is full. The parent must keep its history.
StreamPtr make_concat_then_split(StreamPtr parent, Format format, SplitSettings settings,
                                 std::shared_ptr<ThreadShare> threads = nullptr);

}  // namespace headrace::packing
