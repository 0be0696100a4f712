#include "headrace/stages/row_groups.h"

#include <algorithm>
#include <list>
#include <map>
#include <numeric>
#include <utility>

#include "headrace/base/fork.h"
#include "headrace/base/host.h"
#include "headrace/data/gather.h"
#include "headrace/plan/narrowing.h"
#include "headrace/plan/notice.h"

namespace headrace {

// The engine asks again for each row of a block that has failed, so damage is kept as well.
struct GroupOutcome {
  DecodedGroup group;
  std::string signature;
  std::optional<DataError> damage;
};

using GroupOutcomePtr = std::shared_ptr<const GroupOutcome>;

class GroupCache {
 public:
  using Key = std::pair<uintptr_t, size_t>;

  size_t capacity() const { return capacity_; }

  // Null if it is not there yet.
  GroupOutcomePtr find(Key key) {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(key);
    if (found == entries_.end() || !found->second.outcome) return nullptr;
    by_age_.splice(by_age_.end(), by_age_, found->second.age);
    return found->second.outcome;
  }

  // Null if another thread has decoded it, or is doing so.
  GroupOutcomePtr make(Key key, FunctionRef<DecodedGroup()> decode) {
    {
      const std::lock_guard lock(mutex_);
      if (!entries_.try_emplace(key).second) return nullptr;
    }
    const auto outcome = std::make_shared<GroupOutcome>();
    try {
      outcome->group = decode();
      outcome->signature = arrow::type_signature(outcome->group.batches.at(0));
    } catch (const DataError& error) {
      outcome->damage = error;
    } catch (...) {
      const std::lock_guard lock(mutex_);
      entries_.erase(key);
      changed_.notify_all();
      throw;
    }
    const std::lock_guard lock(mutex_);
    entries_[key] = {outcome, by_age_.insert(by_age_.end(), key)};
    bytes_ += cost_of(*outcome);
    // Threads that read in order are on both sides of a border, however large the groups are.
    while (bytes_ > capacity_ && by_age_.size() > 2) erase(entries_.find(by_age_.front()));
    changed_.notify_all();
    return outcome;
  }

  // Until nobody is decoding it.
  void await(Key key) {
    std::unique_lock lock(mutex_);
    wait_interruptibly(lock, changed_, [&] {
      const auto found = entries_.find(key);
      return found == entries_.end() || found->second.outcome;
    });
  }

  void forget(uintptr_t set) {
    const std::lock_guard lock(mutex_);
    for (auto at = entries_.lower_bound({set, 0}); at != entries_.end() && at->first.first == set;)
      erase(at++);
  }

 private:
  struct Entry {
    GroupOutcomePtr outcome;  // Null while it is being decoded.
    std::list<Key>::iterator age;
  };

  static size_t cost_of(const GroupOutcome& outcome) {
    constexpr size_t kBookkeeping = 2048;
    return outcome.group.bytes + kBookkeeping;
  }

  void erase(std::map<Key, Entry>::iterator entry) {
    bytes_ -= cost_of(*entry->second.outcome);
    by_age_.erase(entry->second.age);
    entries_.erase(entry);
  }

  const size_t capacity_ = process_memory() / 2;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<Key, Entry> entries_;
  std::list<Key> by_age_;
  size_t bytes_ = 0;
};

namespace {

class RowGroupSource final : public Source, public NarrowsFields {
 public:
  RowGroupSource(std::shared_ptr<const RowGroupSet> rows, std::string name)
      : Source(std::move(name)), rows_(std::move(rows)) {
    meter().detail = concat(rows_->size(), " rows in ", rows_->group_count(), " row groups");
  }

  Block read(PositionSpan positions, Workspace& workspace) const override {
    return {rows_->read(positions, workspace), {}};
  }

  Origin origin(Position position) const override { return rows_->origin(position); }

  SourcePtr narrowed(const std::set<std::string>& needed) const override {
    std::shared_ptr<const RowGroupSet> fewer = rows_->narrowed(needed);
    if (!fewer) return nullptr;
    const std::string remark = concat(", only the ", fewer->column_count(), " columns in use");
    const auto source = std::make_shared<RowGroupSource>(std::move(fewer), name());
    source->meter().detail += remark;
    return source;
  }

 private:
  const std::shared_ptr<const RowGroupSet> rows_;
};

}  // namespace

// One call of read(). Rows are copied out of all the groups at hand before more are decoded, so
// that the call holds on to little that the cache has dropped.
class RowGroupSet::Reading {
 public:
  Reading(const RowGroupSet& set, PositionSpan positions, Workspace& workspace)
      : set_(set), workspace_(workspace), is_in_order_(std::ranges::is_sorted(positions)) {
    requests_.reserve(positions.size());
    for (const Position position : positions) {
      const int64_t row = split_epoch(position, set.size()).offset;
      const size_t group = set.group_of(row);
      requests_.push_back({&needed_[group], group, row - set.firsts_[group]});
    }
  }

  ColumnPtr run() {
    while (!needed_.empty()) {
      if (!find_cached() && !decode_some()) {
        const size_t busy = needed_.begin()->first;
        if (!decode_after(busy)) cache_.await(key_of(busy));
        continue;
      }
      if (ColumnPtr whole = copy_out()) return whole;
    }
    return gather(ranges_);
  }

 private:
  struct Request {
    const GroupOutcomePtr* outcome;  // Null once the row is copied.
    size_t group;
    int64_t row;
  };

  GroupCache::Key key_of(size_t group) const { return {reinterpret_cast<uintptr_t>(&set_), group}; }

  GroupOutcomePtr make(size_t group) {
    return cache_.make(key_of(group), [&] { return set_.decode(group); });
  }

  // Only groups of one type can be copied from together.
  bool find_cached() {
    const GroupOutcome* first = nullptr;
    for (auto& [group, outcome] : needed_) {
      outcome = cache_.find(key_of(group));
      if (first == nullptr) first = outcome.get();
      if (outcome && outcome->signature != first->signature) outcome = nullptr;
    }
    return first != nullptr;
  }

  // Each copy goes through all the requests, so small groups are decoded many at a time.
  bool decode_some() {
    const GroupOutcome* first = nullptr;
    size_t bytes = 0;
    for (auto& [group, outcome] : needed_) {
      GroupOutcomePtr made = make(group);
      if (!made) continue;
      if (first == nullptr) first = made.get();
      if (made->signature != first->signature) break;
      bytes += made->group.bytes;
      outcome = std::move(made);
      if (bytes > cache_.capacity() / 4) break;
    }
    return first != nullptr;
  }

  // Rather than wait for another thread, a reader in order prepares the next group, if there is
  // room.
  bool decode_after(size_t group) {
    constexpr size_t kMostAhead = 4;
    if (!is_in_order_ || requests_.size() < 2 || std::exchange(has_read_ahead_, true)) return false;
    const uint64_t row_bytes = set_.bytes_decoded_ / std::max<uint64_t>(1, set_.rows_decoded_);
    for (size_t next = group + 1; next < std::min(group + kMostAhead, set_.groups_.size());
         ++next) {
      const auto rows = static_cast<uint64_t>(set_.firsts_[next + 1] - set_.firsts_[group]);
      if (row_bytes == 0 || rows > cache_.capacity() / 2 / row_bytes) break;
      if (make(next)) return true;
    }
    return false;
  }

  // Returns the column if it has all the rows.
  ColumnPtr copy_out() {
    std::vector<arrow::Row> rows;
    std::vector<size_t> slots;
    rows.reserve(requests_.size());
    slots.reserve(requests_.size());
    for (size_t slot = 0; slot < requests_.size(); ++slot) {
      Request& request = requests_[slot];
      if (request.outcome == nullptr || !*request.outcome) continue;
      const GroupOutcome& outcome = **std::exchange(request.outcome, nullptr);
      if (outcome.damage) throw located(*outcome.damage, slot);
      const std::vector<int64_t>& ends = outcome.group.ends;
      const size_t batch = std::ranges::upper_bound(ends, request.row) - ends.begin();
      rows.push_back(
          {&outcome.group.batches.at(batch), request.row - (batch == 0 ? 0 : ends[batch - 1])});
      slots.push_back(slot);
    }
    ColumnPtr column = take(rows, slots);
    if (slots.size() == requests_.size()) return column;
    ranges_.resize(requests_.size());
    for (size_t row = 0; row < slots.size(); ++row) ranges_[slots[row]] = {column, row, 1};
    std::erase_if(needed_, [](const auto& entry) { return entry.second != nullptr; });
    return nullptr;
  }

  ColumnPtr take(std::span<const arrow::Row> rows, std::span<const size_t> slots) const {
    try {
      return arrow::take(rows, workspace_);
    } catch (const DataError& error) {
      for (size_t row = 0; rows.size() > 1 && row < rows.size(); ++row)
        take(rows.subspan(row, 1), slots.subspan(row, 1));
      throw located(error, slots[0]);
    }
  }

  DataError located(const DataError& error, size_t slot) const {
    const RowGroup& group = set_.groups_[requests_[slot].group];
    return error.located(group.file, group.first + requests_[slot].row);
  }

  const RowGroupSet& set_;
  Workspace& workspace_;
  GroupCache& cache_ = per_process<GroupCache>();
  const bool is_in_order_;
  bool has_read_ahead_ = false;
  std::map<size_t, GroupOutcomePtr> needed_;
  std::vector<Request> requests_;
  std::vector<RowRange> ranges_;
};

RowGroupSet::RowGroupSet(std::vector<RowGroup> groups, Names columns, Decoder decode)
    : groups_(std::move(groups)),
      columns_(std::move(columns)),
      decode_(std::move(decode)),
      firsts_{0} {
  per_process<GroupCache>();  // Making it can throw, which the destructor must not.
  for (const RowGroup& group : groups_) {
    if (group.rows <= 0 || group.rows > kInfinite - size())
      throw DataError(concat("a row group claims ", group.rows, " rows"), group.file);
    firsts_.push_back(size() + group.rows);
  }
}

RowGroupSet::~RowGroupSet() { per_process<GroupCache>().forget(reinterpret_cast<uintptr_t>(this)); }

std::shared_ptr<const RowGroupSet> RowGroupSet::narrowed(
    const std::set<std::string>& needed) const {
  Names kept = columns_;
  std::erase_if(kept, [&](const std::string& name) { return !needed.contains(name); });
  // The error for an unknown key should list every column.
  if (kept.empty() || kept.size() == columns_.size() || kept.size() < needed.size()) return nullptr;
  const auto fresh = std::make_shared<RowGroupSet>(groups_, kept, decode_);
  const std::lock_guard lock(leaf_mutex(this));
  return narrower_.try_emplace(std::move(kept), fresh).first->second;
}

size_t RowGroupSet::group_of(int64_t row) const {
  return std::ranges::upper_bound(firsts_, row) - firsts_.begin() - 1;
}

Origin RowGroupSet::origin(Position position) const {
  const int64_t row = split_epoch(position, size()).offset;
  const size_t group = group_of(row);
  return {groups_[group].file, groups_[group].first + row - firsts_[group], true, false};
}

ColumnPtr RowGroupSet::read(PositionSpan positions, Workspace& workspace) const {
  const HostReleased released;
  rows_read_ += positions.size();
  return Reading(*this, positions, workspace).run();
}

DecodedGroup RowGroupSet::decode(size_t group) const {
  check_interrupt();
  limits_.chunk.check(groups_[group].stated_bytes, "a row group");
  DecodedGroup decoded = decode_(group, columns_);
  watch_waste(group, decoded.bytes);
  return decoded;
}

// Warns once the cache has been filled twice over, out of order, mostly with rows nobody asked for.
void RowGroupSet::watch_waste(size_t group, size_t bytes) const {
  constexpr uint64_t kMostWaste = 16;
  constexpr uint64_t kFewestStepsBack = 4;
  const size_t capacity = per_process<GroupCache>().capacity();
  const uint64_t all_bytes = bytes_decoded_ += bytes;
  const uint64_t all_rows = rows_decoded_ += groups_[group].rows;
  if (last_decoded_.exchange(group) > group) ++steps_back_;
  const uint64_t waste = all_rows / std::max<uint64_t>(1, rows_read_);
  if (all_bytes / 2 <= capacity || steps_back_ < kFewestStepsBack || waste < kMostWaste ||
      has_warned_.exchange(true)) {
    return;
  }
  const double total =
      static_cast<double>(all_bytes) / static_cast<double>(all_rows) * static_cast<double>(size());
  const auto megabytes = [](double count) { return static_cast<uint64_t>(count / 1e6 + 0.999); };
  post_notice(
      {concat("Reading ", groups_[0].file, " in this order is slow: ", waste,
              " rows are decoded for each that is used. The source's ", groups_.size(),
              " row groups take about ", megabytes(total), " MB when decoded, and only ",
              megabytes(static_cast<double>(capacity)),
              " MB are kept. Shuffle with experimental.BlockShuffleMapDataset, with no more "
              "blocks_per_window than fit in that; or raise HEADRACE_MEMORY to twice the "
              "decoded size; or run `headrace convert`."),
       nullptr});
}

SourcePtr make_row_group_source(std::shared_ptr<const RowGroupSet> rows, std::string name) {
  return std::make_shared<RowGroupSource>(std::move(rows), std::move(name));
}

}  // namespace headrace
