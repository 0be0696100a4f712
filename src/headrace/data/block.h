#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "headrace/data/column.h"

namespace headrace {

// Where an element came from.
struct Origin {
  std::string source;  // A file's path, or another source's name. Empty if unknown.
  int64_t record = 0;
  bool is_file = false;
  bool starts_batch = false;  // The element is a batch, and this is its first record.
};

class ErrorLedger;

// An error that takes the place of one element, and is raised when the consumer reaches it.
struct Failure {
  std::exception_ptr error;
  std::string stage;
  // Empty until the engine has set it. Call it only on a thread of the host.
  std::function<Origin()> origin;
  // A user's function signalled the end of the data rather than a fault.
  bool ends_stream = false;
  // False if the fault is the machine's rather than the element's.
  bool is_skippable = true;
  // Those of the skip_errors stages that it has passed in a random-access plan.
  std::vector<std::shared_ptr<ErrorLedger>> ledgers;
  std::string remark;  // To show with the error.
};

using FailurePtr = std::shared_ptr<Failure>;

// A Failure from the exception being handled. Rethrows an Interruption.
FailurePtr current_failure(const std::string& stage);

// A slot without a value: a failure or, without one, a hole (Python's None).
struct Gap {
  size_t slot;
  FailurePtr failure;
};

// A run of consecutive elements, the unit that moves between stages and threads. `values` has a row
// for each slot that is no gap, so stages never see gaps.
struct Block {
  ColumnPtr values;       // Null if every slot is a gap.
  std::vector<Gap> gaps;  // By ascending slot.

  size_t rows() const { return values ? values->rows : 0; }
  size_t size() const { return rows() + gaps.size(); }

  // The gaps among the slots begin..end.
  std::span<const Gap> gaps_in(size_t begin, size_t end) const;

  // The row of the first value at or after `slot`.
  size_t row_of(size_t slot) const { return slot - gaps_in(0, slot).size(); }

  // Null if the slot holds a value.
  const Gap* gap_at(size_t slot) const {
    const std::span<const Gap> found = gaps_in(slot, slot + 1);
    return found.empty() ? nullptr : found.data();
  }
};

// Strings slots of other blocks together, without copying their values.
class BlockBuilder {
 public:
  void append(const Block& block, size_t begin, size_t count);
  void append(const Block& block) { append(block, 0, block.size()); }
  void append_rows(const ColumnPtr& column, size_t begin, size_t count);
  void append_gap(FailurePtr failure) { gaps_.push_back({size_++, std::move(failure)}); }

  size_t size() const { return size_; }

  // Leaves the builder empty.
  Block finish();

 private:
  std::vector<RowRange> ranges_;
  std::vector<Gap> gaps_;
  size_t size_ = 0;
};

Block slice(const Block& block, size_t begin, size_t count);

}  // namespace headrace
