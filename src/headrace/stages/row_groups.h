#pragma once

#include <atomic>
#include <functional>
#include <map>

#include "headrace/base/settings.h"
#include "headrace/formats/arrow_array.h"
#include "headrace/plan/stage.h"

namespace headrace {

// Rows of a file that can only be decoded together.
struct RowGroup {
  std::string file;
  int64_t first;  // Within the file.
  int64_t rows;
  uint64_t stated_bytes;
};

struct DecodedGroup {
  std::vector<arrow::Array> batches;  // Of structs.
  std::vector<int64_t> ends;          // Of each batch, in rows.
  size_t bytes = 0;
  Owners owners;
};

// The rows of many groups, numbered through. Decoded groups stay in a cache that all sets share,
// which holds half of the process's memory budget. Safe for any number of threads.
class RowGroupSet {
 public:
  using Names = std::vector<std::string>;
  using Decoder = std::function<DecodedGroup(size_t group, const Names& columns)>;

  RowGroupSet(std::vector<RowGroup> groups, Names columns, Decoder decode);
  ~RowGroupSet();
  RowGroupSet(const RowGroupSet&) = delete;
  RowGroupSet& operator=(const RowGroupSet&) = delete;

  int64_t size() const { return firsts_.back(); }
  size_t group_count() const { return groups_.size(); }

  size_t column_count() const { return columns_.size(); }

  // The same rows with fewer columns, or null if none can be left out. Those who ask for the same
  // columns share a set, and so its decoded groups.
  std::shared_ptr<const RowGroupSet> narrowed(const std::set<std::string>& needed) const;

  // The rows as dicts. Positions wrap around. No group is decoded twice in one call.
  ColumnPtr read(PositionSpan positions, Workspace& workspace) const;

  Origin origin(Position position) const;

 private:
  class Reading;

  size_t group_of(int64_t row) const;
  DecodedGroup decode(size_t group) const;
  void watch_waste(size_t group, size_t bytes) const;

  const std::vector<RowGroup> groups_;
  const Names columns_;
  const Decoder decode_;
  const Limits limits_;
  std::vector<int64_t> firsts_;

  mutable std::map<Names, std::shared_ptr<const RowGroupSet>> narrower_;
  mutable std::atomic<uint64_t> rows_read_{0};
  mutable std::atomic<uint64_t> rows_decoded_{0};
  mutable std::atomic<uint64_t> bytes_decoded_{0};
  mutable std::atomic<uint64_t> steps_back_{0};
  mutable std::atomic<size_t> last_decoded_{0};
  mutable std::atomic<bool> has_warned_{false};
};

SourcePtr make_row_group_source(std::shared_ptr<const RowGroupSet> rows, std::string name);

}  // namespace headrace
