#pragma once

#include "headrace/plan/stage.h"
#include "headrace/stages/record_set.h"

namespace headrace {

SourcePtr make_record_source(std::shared_ptr<const RecordSet> records,
                             std::string name = "records");

// The integers start, start + step, ...
SourcePtr make_range_source(int64_t start, int64_t step, Position length);

}  // namespace headrace
