#include "headrace/stages/packing/bin_packing.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "headrace/data/convert.h"
#include "headrace/order/numpy_random.h"
#include "headrace/stages/packing/example_reader.h"
#include "headrace/stages/packing/row_writer.h"

namespace headrace::packing {
namespace {

// The rows of the group that is being filled.
class Bins {
 public:
  Bins(const Format& format, const BinSettings& settings) : format_(format), settings_(settings) {}

  size_t size() const { return size_; }
  const Row& operator[](size_t bin) const { return rows_[bin]; }

  // False if no row has room. Throws if none ever could, and then changes nothing.
  bool add(const Example& example) {
    expect_within_capacity(example.values);
    const size_t bin = choose(example.values);
    if (bin == settings_.bins) return false;
    if (size_ > 0) expect_compatible(format_, rows_[0], example.values);
    if (bin == size_) open(example.place);
    for (size_t i = 0; i < width(); ++i) {
      const Value& value = example.values[i];
      const size_t alignment = format_.features[i].alignment;
      size_t& fill = fills_[bin * width() + i];
      rows_[bin].pieces.push_back({value, 0, value.length, fill});
      fill = (fill + value.length + alignment - 1) / alignment * alignment;
    }
    rows_[bin].owners.push_back(example.owner);
    return true;
  }

  void clear() {
    for (Row& row : std::span(rows_).first(size_)) row.clear();
    fills_.clear();
    size_ = 0;
  }

 private:
  size_t width() const { return format_.features.size(); }

  void open(const Checkpoint& first) {
    if (rows_.size() == size_) rows_.emplace_back();
    rows_[size_++].first = first;
    fills_.resize(size_ * width());
  }

  void expect_within_capacity(std::span<const Value> values) const {
    for (size_t i = 0; i < width(); ++i) {
      const Feature& feature = format_.features[i];
      if (values[i].length <= feature.capacity) continue;
      fail(ErrorKind::kValue,
           "examples must be truncated to max length before they are packed: ", quote(feature.key),
           " has ", values[i].length, " tokens, and a row holds ", feature.capacity);
    }
  }

  // The first empty row, unless one that is in use has room.
  size_t choose(std::span<const Value> values) const {
    size_t chosen = size_;
    size_t fullest = 0;
    for (size_t bin = 0; bin < size_; ++bin) {
      bool fits = true;
      size_t total = 0;
      for (size_t i = 0; i < width(); ++i) {
        const size_t end = fills_[bin * width() + i] + values[i].length;
        fits &= end <= format_.features[i].capacity;
        total += end;
      }
      if (!fits) continue;
      // Grain's best fit does not count the segments of a row that stays empty.
      const bool is_counted = !settings_.best_fit || total > 0;
      if (is_counted && rows_[bin].segments() >= settings_.most_segments) continue;
      if (!settings_.best_fit) return bin;
      if (chosen == size_ || total > fullest) std::tie(chosen, fullest) = std::pair(bin, total);
    }
    return chosen;
  }

  const Format& format_;
  const BinSettings& settings_;
  std::vector<Row> rows_;
  std::vector<size_t> fills_;  // For each row, one for each feature.
  size_t size_ = 0;
};

double mean_of_distinct(const Column& column, size_t index) {
  const auto [holder, row] = unmixed(column, index);
  const ArrayColumn& array = expect_array(*holder);
  std::vector<double> values(array.shapes.items(row));
  converter(array.dtype, DType::kFloat64)(array.row(row), reinterpret_cast<char*>(values.data()),
                                          values.size());
  // Runs of one value are the rule, so this leaves little to sort.
  values.erase(std::unique(values.begin(), values.end()), values.end());
  std::erase(values, 0.0);
  if (std::ranges::any_of(values, [](double value) { return std::isnan(value); })) return 0;
  std::ranges::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
  const double mean =
      std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
  return std::isnan(mean) ? 0 : mean;
}

struct Group {
  Checkpoint before;
  Checkpoint after;
  int64_t rows_before = 0;
  std::vector<Checkpoint> firsts;  // For each row. Empty until the group is complete.
};

struct GroupTrail final : Trail {
  GroupTrail(std::shared_ptr<const Group> of_group, size_t taken_at_first)
      : group(std::move(of_group)), taken(taken_at_first) {}

  Json state_after(size_t slot) const override {
    const size_t rows = taken + slot;
    const bool is_done = rows > 0 && rows == group->firsts.size();
    return Json::Dict{{"parent", (is_done ? group->after : group->before).state()},
                      {"next_row", is_done ? 0 : rows},
                      {"counter", group->rows_before + rows}};
  }

  Origin origin(size_t slot) const override {
    return taken + slot == 0 ? Origin() : group->firsts[taken + slot - 1].origin();
  }

  std::shared_ptr<const Group> group;
  size_t taken;
};

class BinPacker final : public Stream {
 public:
  BinPacker(StreamPtr parent, Format format, BinSettings settings,
            std::shared_ptr<ThreadShare> threads, const MeterPtr& meter)
      : Stream(*parent, {meter}),
        format_(std::move(format)),
        settings_(std::move(settings)),
        threads_(std::move(threads)),
        meter_(meter),
        reader_(std::move(parent), format_, meter->name, false),
        bins_(format_, settings_) {
    begin_group(reader_.input().checkpoint(), 0);
  }

  Parcel next(size_t wanted) override {
    if (packed_.size() == 0) {
      // A failure comes before its group, which goes on filling at the next call.
      if (const FailurePtr failure = pack()) return {{nullptr, {{0, failure}}}, checkpoint().trail};
      if (packed_.size() == 0) return {};
    }
    const size_t count = std::min(on_demand() ? wanted : SIZE_MAX, packed_.size() - taken_);
    Parcel parcel{slice(packed_, taken_, count), std::make_shared<GroupTrail>(group_, taken_ + 1)};
    taken_ += count;
    if (taken_ == packed_.size())
      begin_group(group_->after, group_->rows_before + static_cast<int64_t>(taken_));
    return parcel;
  }

  Checkpoint checkpoint() override { return {std::make_shared<GroupTrail>(group_, taken_), 0}; }

  void restore(const Json& state) override {
    expect_state_keys(state, {"parent", "next_row", "counter"}, meter_->name);
    const int64_t taken = state_count(state, "next_row");
    const int64_t counter = state_count(state, "counter");
    if (taken > counter || counter > kMostRows) {
      fail(ErrorKind::kValue, "the state's 'counter' cannot be ", counter, " with 'next_row' ",
           taken);
    }
    reader_.input().restore(state.at("parent"));
    bins_.clear();
    example_ = {};
    begin_group(reader_.input().checkpoint(), counter - taken);
    if (taken == 0) return;
    while (const FailurePtr failure = pack()) pass_over(*failure);
    taken_ = static_cast<size_t>(taken);
    if (taken_ >= packed_.size()) {
      fail(ErrorKind::kValue, "the state's 'next_row' is ", taken, ", but the group has ",
           packed_.size(), " rows");
    }
  }

  void start() override { reader_.input().stream().start(); }

 private:
  static constexpr int64_t kMostRows = int64_t{1} << 62;

  void begin_group(Checkpoint before, int64_t rows_before) {
    group_ = std::make_shared<Group>(Group{std::move(before), {}, rows_before, {}});
    packed_ = {};
    taken_ = 0;
  }

  // Completes the group, unless it meets a failure first.
  FailurePtr pack() {
    while (true) {
      if (!example_) {
        if (FailurePtr failure = reader_.read(example_)) return failure;
        if (!example_) break;
        // The user's code may use its arrays again for the next example.
        if (on_demand()) detach(example_, format_);
      }
      try {
        if (!bins_.add(example_)) break;
      } catch (const std::exception&) {
        return reader_.reject(example_);
      }
      example_.owner = nullptr;
    }
    if (bins_.size() > 0) write_group();
    return nullptr;
  }

  void write_group() {
    std::vector<const Row*> rows;
    for (size_t bin = 0; bin < bins_.size(); ++bin) rows.push_back(&bins_[bin]);
    try {
      if (settings_.seed) shuffle(rows);
      packed_ = write_rows(format_, bins_[0], rows, *meter_, threads_);
    } catch (const std::exception&) {
      packed_ = fail_rows(rows, meter_->name);
    }
    Group group{group_->before, example_.before, group_->rows_before, {}};
    for (const Row* row : rows) group.firsts.push_back(row->first);
    group_ = std::make_shared<Group>(std::move(group));
    bins_.clear();
  }

  void shuffle(std::vector<const Row*>& rows) const {
    std::vector<size_t> order =
        numpy_permutation(rows.size(), *settings_.seed, group_->rows_before);
    if (settings_.group_by) {
      Workspace workspace(threads_);
      ColumnPtr values =
          write_output(format_, format_.outputs[*settings_.group_by], bins_[0], rows, workspace);
      if (format_.host) values = format_.host->as_arrays(values);
      std::vector<std::pair<double, size_t>> ranks;
      for (size_t bin = 0; bin < rows.size(); ++bin)
        ranks.emplace_back(mean_of_distinct(*values, bin), order[bin]);
      std::ranges::sort(order, {}, [&](size_t bin) { return ranks[bin]; });
    }
    for (size_t i = 0; i < rows.size(); ++i) rows[i] = &bins_[order[i]];
  }

  const Format format_;
  const BinSettings settings_;
  const std::shared_ptr<ThreadShare> threads_;
  const MeterPtr meter_;
  ExampleReader reader_;
  Bins bins_;
  Example example_;  // Between groups, the one that found no room.
  std::shared_ptr<const Group> group_;
  Block packed_;
  size_t taken_ = 0;
};

}  // namespace

StreamPtr make_bin_packer(StreamPtr parent, Format format, BinSettings settings,
                          std::shared_ptr<ThreadShare> threads) {
  const auto is_unaligned = [](const Feature& feature) { return feature.alignment == 0; };
  if (settings.bins == 0 || settings.most_segments == 0 ||
      std::ranges::any_of(format.features, is_unaligned)) {
    fail(ErrorKind::kValue, "the numbers of bins and segments, and alignments, must be positive");
  }
  const auto meter =
      std::make_shared<Meter>(settings.best_fit ? "best_fit" : "first_fit", format.venue());
  meter->detail = concat(settings.bins, " bins");
  format.widens_bools = true;
  return std::make_shared<BinPacker>(std::move(parent), std::move(format), std::move(settings),
                                     std::move(threads), meter);
}

}  // namespace headrace::packing
