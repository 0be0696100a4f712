#pragma once

#include "headrace/plan/stage.h"

// The one way to call a stage: it isolates failures, keeps gaps in their slots, lets go of the
// host's lock for long native work, and feeds the stage's meter.
namespace headrace {

class Stream;
struct Parcel;

// Calls next(). The time that no other stage claims is that of the stream's last.
Parcel run_stream(Stream& stream, size_t wanted);

Block run_source(const Source& source, PositionSpan positions, Workspace& workspace);

// `positions` has one entry for each slot, or none if the stage is known not to use them.
Block run_element_stage(const ElementStage& stage, const Block& input, PositionSpan positions,
                        Workspace& workspace);

// A batch with a failure among its elements becomes the first such failure.
Block run_collator(const Collator& collator, const Block& elements, BatchSizes sizes,
                   Workspace& workspace);

// Gives the failures that have no origin yet the one that `origin_of(slot)` returns.
void set_origins(const Block& block, FunctionRef<std::function<Origin()>(size_t)> origin_of);

// Throws the failure's error; a DataError is first given the file and record, if it lacks them.
[[noreturn]] void rethrow(const Failure& failure);

}  // namespace headrace
