#pragma once

#include <functional>

#include "headrace/plan/stage.h"
#include "headrace/plan/stream.h"

namespace headrace::bucketing {

// What the batches are made of.
struct Layout {
  std::vector<std::string> fields;  // Those that are measured. Without any, the element is.
  Json pad_value;                   // A number. Strings are padded with empty ones.
  Json pad_values;                  // A dict, for the fields that have their own.
  CollatorPtr stacker;
  // For elements that may hold the host's objects. The first makes arrays and dicts of those where
  // it can. The second cuts the one row of a batch into batches.
  std::function<ColumnPtr(const ColumnPtr&)> import;
  std::function<ColumnPtr(const Column&, BatchSizes)> cut;
};

struct Settings {
  std::vector<int64_t> boundaries;   // The greatest length in each bucket, ascending.
  std::vector<int64_t> batch_sizes;  // One for each bucket.
  int64_t consumers = 1;             // The batches in a round.
  int64_t patience = 1;              // No element waits while this many are read.
};

// Throws a ValueError for a setting that is out of range.
void check_settings(const Settings& settings);

// Sorts elements into buckets by length. A bucket gives a round of batches once it is full, its
// first element has waited too long, or the input has ended. Its elements are shared out evenly, so
// batches may be short or even empty, but a round is always complete. An element that fits no
// bucket is a failure in a slot of its own.
//
// The state is the input's before the oldest element that waits, so a restore reads up to
// `patience` elements again.
StreamPtr make_bucket_stream(StreamPtr parent, Layout layout, Settings settings,
                             std::shared_ptr<ThreadShare> threads = nullptr);

}  // namespace headrace::bucketing
