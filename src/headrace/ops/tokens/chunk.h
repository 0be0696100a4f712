#pragma once

#include "headrace/ops/field_operator.h"
#include "headrace/stages/flat_map.h"

namespace headrace::ops {

// Cuts the first axis of some fields into pieces of one length, the last of which may be shorter.
// Each piece is an element, with all the other fields of the one that it came from.
struct Chunking {
  // field, length.
  explicit Chunking(const Json& arguments);

  Fields fields;
  size_t length;
  // For elements that hold the host's objects: returns a field's rows, each with objects of its
  // own.
  std::function<ColumnPtr(const ColumnPtr&)> unshare;
};

// The pieces of the one element in `input`; null if there are none.
ColumnPtr chunks_of(const Chunking& chunking, const ColumnPtr& input);

// An element with more than `fan_out` pieces is a failure.
IndexStagePtr make_chunk(Chunking chunking, Position fan_out);

// The parent must keep its history.
StreamPtr make_chunk_stream(StreamPtr parent, Chunking chunking);

}  // namespace headrace::ops
