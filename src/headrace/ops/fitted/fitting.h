#pragma once

#include <string>
#include <vector>

#include "headrace/ops/fitted/accumulator.h"
#include "headrace/plan/stage.h"
#include "headrace/plan/stream.h"

namespace headrace::ops {

// One pass of accumulators over a stream, one for each field. For one thread.
class Fitting {
 public:
  // Without keys, the element itself is the one field.
  Fitting(std::string_view name, const Json& arguments, std::vector<std::string> keys);

  // The stage that the stream must end in. It drops the other fields, and prepares these.
  const ElementStagePtr& stage() const { return stage_; }

  struct Round {
    size_t slots = 0;  // None at the end of the stream.
    FailurePtr failure;
  };

  // Takes in a moment's worth of the stream, the fields in parallel, unless it meets a failure.
  Round advance(Cursor& input, const std::shared_ptr<ThreadShare>& threads);

  // For each field, a dict of arrays in one row. Throws if there has been no element.
  std::vector<ColumnPtr> finish(const std::shared_ptr<ThreadShare>& threads);

 private:
  void for_each_field(size_t bytes, const std::shared_ptr<ThreadShare>& threads,
                      FunctionRef<void(size_t, Workspace&)> work);

  const std::vector<std::string> keys_;
  std::vector<AccumulatorPtr> accumulators_;
  ElementStagePtr stage_;
  size_t bytes_ = 0;
  size_t rows_ = 0;
  bool has_ended_ = false;
};

}  // namespace headrace::ops
