#include "headrace/data/block.h"

#include <algorithm>
#include <utility>

#include "headrace/data/gather.h"

namespace headrace {

FailurePtr current_failure(const std::string& stage) {
  try {
    throw;
  } catch (const Interruption&) {
    throw;
  } catch (const std::exception& error) {
    const bool is_skippable = dynamic_cast<const SystemError*>(&error) == nullptr &&
                              dynamic_cast<const std::bad_alloc*>(&error) == nullptr;
    return std::make_shared<Failure>(
        Failure{std::current_exception(), stage, nullptr, false, is_skippable});
  }
}

std::span<const Gap> Block::gaps_in(size_t begin, size_t end) const {
  const auto before = [](const Gap& gap, size_t slot) { return gap.slot < slot; };
  const auto first = std::lower_bound(gaps.begin(), gaps.end(), begin, before);
  return {first, std::lower_bound(first, gaps.end(), end, before)};
}

void BlockBuilder::append(const Block& block, size_t begin, size_t count) {
  const std::span<const Gap> gaps = block.gaps_in(begin, begin + count);
  for (const Gap& gap : gaps) gaps_.push_back({size_ + gap.slot - begin, gap.failure});
  size_ += gaps.size();
  append_rows(block.values, block.row_of(begin), count - gaps.size());
}

void BlockBuilder::append_rows(const ColumnPtr& column, size_t begin, size_t count) {
  if (count == 0) return;
  size_ += count;
  if (!ranges_.empty() && ranges_.back().column == column &&
      ranges_.back().begin + ranges_.back().count == begin) {
    ranges_.back().count += count;
  } else {
    ranges_.push_back({column, begin, count});
  }
}

Block BlockBuilder::finish() {
  Block block{ranges_.empty() ? nullptr : gather(ranges_), std::exchange(gaps_, {})};
  ranges_.clear();
  size_ = 0;
  return block;
}

Block slice(const Block& block, size_t begin, size_t count) {
  if (block.gaps.empty() && count > 0) return {slice(block.values, begin, count), {}};
  BlockBuilder builder;
  builder.append(block, begin, count);
  return builder.finish();
}

}  // namespace headrace
