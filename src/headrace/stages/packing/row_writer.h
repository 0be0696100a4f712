#pragma once

#include "headrace/stages/packing/format.h"

// A model is the first segment of a row: the values' types and the shapes of their tokens follow
// it.
namespace headrace::packing {

// Throws unless an example's values can be written in the rows that follow `model`.
void expect_compatible(const Format& format, const Row& model, std::span<const Value> values);

// Whether two models are sure to give rows of the same types and shapes.
bool are_alike(const Format& format, const Row& one, const Row& other);

// One field of the rows, back to back in one buffer.
ColumnPtr write_output(const Format& format, const Output& output, const Row& model, Rows rows,
                       Workspace& workspace);

// The rows as dicts. If they cannot be written, as with a padding that their type cannot hold, each
// is a failure.
Block write_rows(const Format& format, const Row& model, Rows rows, Meter& meter,
                 const std::shared_ptr<ThreadShare>& threads);

// A failure for each row, from the exception being handled.
Block fail_rows(Rows rows, const std::string& stage);

}  // namespace headrace::packing
