#include "headrace/stages/packing/concat_then_split.h"

#include <algorithm>

#include "headrace/plan/notice.h"
#include "headrace/plan/run_stage.h"
#include "headrace/stages/packing/example_reader.h"
#include "headrace/stages/packing/row_writer.h"

// A round fills one row, and meanwhile sets aside any examples that get rows of their own. A state
// is the start of a round, and how many of its rows have been taken.
namespace headrace::packing {
namespace {

constexpr const char* kName = "concat_then_split";
constexpr const char* kTaken = "elements_from_buffer_after_checkpoint";

// The tokens of one feature that remain of an example that has been cut.
struct Slice {
  bool operator==(const Slice&) const = default;

  int64_t start = -1;
  int64_t stop = -1;
};

// What a state needs to know of the format. Trails outlive the stream.
struct StateFormat {
  std::vector<std::pair<std::string, size_t>> cut_features;
  Owner pair_original;
};

struct Round {
  Checkpoint parent;
  std::vector<Slice> slices;  // For each feature.
};

struct RoundsTrail final : Trail {
  struct Slot {
    std::shared_ptr<const Round> round;
    size_t taken;
    Checkpoint first;
  };

  explicit RoundsTrail(std::shared_ptr<const StateFormat> state_format)
      : format(std::move(state_format)) {}

  Json state_after(size_t slot) const override {
    const Round& round = *slots[slot].round;
    Json::Dict slices;
    for (const auto& [key, feature] : format->cut_features) {
      slices.emplace_back(key, Json::List{round.slices[feature].start, round.slices[feature].stop});
      slices.back().second.set_original(format->pair_original);
    }
    return Json::Dict{{"parent_state", round.parent.state()},
                      {"remainder_slices", std::move(slices)},
                      {kTaken, slots[slot].taken}};
  }

  Origin origin(size_t slot) const override {
    return slots[slot].first.trail ? slots[slot].first.origin() : Origin();
  }

  std::shared_ptr<const StateFormat> format;
  std::vector<Slot> slots;
};

std::shared_ptr<const StateFormat> state_format_of(const Format& format, Owner pair_original) {
  const auto result = std::make_shared<StateFormat>(StateFormat{{}, std::move(pair_original)});
  for (size_t i = 0; i < format.features.size(); ++i) {
    if (!format.features[i].is_meta) result->cut_features.emplace_back(format.features[i].key, i);
  }
  return result;
}

// Whole batches, enough of them to spread the cost of a block, yet few enough for each to be lent.
size_t block_rows(const Format& format, size_t unit) {
  constexpr size_t kEnoughTokens = size_t{1} << 16;
  size_t tokens = 1;
  for (const Feature& feature : format.features) tokens += feature.capacity;
  const size_t batches = kEnoughTokens / (tokens * unit) + 1;
  return unit * std::min<size_t>(batches, unit == 1 || tokens * unit < 1024 ? 64 : 8);
}

class ConcatThenSplit final : public Stream {
 public:
  ConcatThenSplit(StreamPtr parent, Format format, const SplitSettings& settings,
                  std::shared_ptr<ThreadShare> threads, const MeterPtr& meter)
      : Stream(*parent, {meter}),
        format_(std::move(format)),
        state_format_(state_format_of(format_, settings.pair_original)),
        splits_full_rows_(settings.splits_full_rows),
        follows_mixture_(settings.follows_mixture),
        unit_(std::clamp<size_t>(settings.unit, 1, 4096)),
        threads_(std::move(threads)),
        meter_(meter),
        reader_(std::move(parent), format_, kName, true),
        slices_(format_.features.size()) {
    begin_round();
  }

  Parcel next(size_t wanted) override {
    const auto trail = std::make_shared<RoundsTrail>(state_format_);
    const size_t most = block_rows(format_, unit_);
    const size_t limit = on_demand() ? std::min(wanted, most) : most;
    FailurePtr failure;
    size_t count = 0;
    for (; count < limit; ++count) {
      if (!is_filling_ && taken_ == ready_) {
        const bool would_wait = count > 0 && count % unit_ == 0 && reader_.input().available() == 0;
        if (is_last_ || would_wait) break;
        begin_round();
      }
      if (is_filling_ && ((failure = fill()) || ready_ == 0)) break;
      if (block_.size() == count) block_.emplace_back();
      std::swap(block_[count], rows_[taken_++]);
      trail->slots.push_back({round_, taken_, block_[count].first});
    }
    BlockBuilder output;
    write(std::span(block_).first(count), output);
    // A failure comes before its round, which goes on filling at the next call.
    if (failure) {
      output.append_gap(failure);
      trail->slots.push_back({round_, 0, {}});
    }
    if (output.size() > 0) {
      returned_ = {trail, output.size() - 1};
    } else if (ready_ == 0) {
      begin_round();  // After a round without rows, Grain's state is the parent's at its end.
      is_filling_ = false;
      returned_ = {};
    }
    return {output.finish(), trail};
  }

  Checkpoint checkpoint() override {
    if (returned_.trail) return returned_;
    const auto trail = std::make_shared<RoundsTrail>(state_format_);
    trail->slots.push_back({round_, taken_, {}});
    return {trail, 0};
  }

  void restore(const Json& state) override {
    expect_state_keys(state, {"parent_state", "remainder_slices", kTaken}, kName);
    const auto taken = static_cast<size_t>(state_count(state, kTaken));
    std::vector<Slice> slices = parse_slices(state.at("remainder_slices"));
    reader_.input().restore(state.at("parent_state"));
    example_ = {};
    returned_ = {};
    is_last_ = false;
    slices_ = std::move(slices);
    if (is_cut() && !read_remainder()) return begin_anew(state.at("parent_state"));
    begin_round();
    if (taken == 0) return;
    while (const FailurePtr failure = fill()) pass_over(*failure);
    if (taken > ready_ && follows_mixture_) return begin_anew(state.at("parent_state"));
    if (taken > ready_) {
      fail(ErrorKind::kValue, "the state's ", quote(kTaken), " is ", taken, ", but only ", ready_,
           " rows follow its checkpoint");
    }
    taken_ = taken;
  }

  void start() override { reader_.input().stream().start(); }

 private:
  size_t width() const { return format_.features.size(); }

  bool is_cut() const {
    return std::ranges::any_of(slices_, [](Slice slice) { return slice != Slice(); });
  }

  // A scalar goes whole into each piece of its example, as a meta feature does.
  bool is_divisible(size_t i) const {
    return !format_.features[i].is_meta && !example_.values[i].is_scalar();
  }

  size_t offset(size_t i) const {
    return is_divisible(i) ? static_cast<size_t>(std::max<int64_t>(slices_[i].start, 0)) : 0;
  }

  size_t remaining(size_t i) const { return example_.values[i].length - offset(i); }
  size_t room(size_t i) const { return format_.features[i].capacity - fills_[i]; }

  void begin_round() {
    round_ = std::make_shared<Round>(
        Round{example_ ? example_.before : reader_.input().checkpoint(), slices_});
    for (Row& row : std::span(rows_).first(used_)) row.clear();
    used_ = taken_ = ready_ = 0;
    add_row();
    fills_.assign(width(), 0);
    is_filling_ = true;
  }

  Row& add_row() {
    if (rows_.size() == used_) rows_.emplace_back();
    return rows_[used_++];
  }

  // Completes the round, unless it meets a failure first.
  FailurePtr fill() {
    while (true) {
      if (!example_) {
        if (FailurePtr failure = reader_.read(example_)) return failure;
        is_last_ = !example_;
        if (is_last_) break;
        if (!splits_full_rows_ && fills_a_row()) {
          set_aside();
          continue;
        }
      }
      try {
        if (!append()) break;
      } catch (const std::exception&) {
        slices_.assign(width(), {});
        return reader_.reject(example_);
      }
    }
    ready_ = used_;
    if (rows_[0].segments() == 0)
      std::rotate(rows_.begin(), rows_.begin() + 1, rows_.begin() + ready_--);
    is_filling_ = false;
    return nullptr;
  }

  bool fills_a_row() const {
    bool is_full = false;
    for (size_t i = 0; i < width(); ++i) {
      if (example_.values[i].length > format_.features[i].capacity) return false;
      is_full |= example_.values[i].length == format_.features[i].capacity;
    }
    return is_full;
  }

  void set_aside() {
    Row& row = add_row();
    for (const Value& value : example_.values) row.pieces.push_back({value, 0, value.length, 0});
    row.owners.push_back(std::exchange(example_.owner, nullptr));
    row.first = example_.place;
  }

  // Puts as much of the example in the row as fits. Returns whether that was all of it.
  bool append() {
    bool is_whole = true;
    bool moves_any = false;
    for (size_t i = 0; i < width(); ++i) {
      const bool fits = remaining(i) <= room(i);
      if (!fits && !is_divisible(i)) return defer(i);
      is_whole &= fits;
      moves_any |= !format_.features[i].is_meta && std::min(remaining(i), room(i)) > 0;
    }
    if (!is_whole && !moves_any) return false;
    Row& row = rows_[0];
    if (row.segments() > 0) expect_compatible(format_, row, example_.values);
    if (row.segments() == 0) row.first = example_.place;
    row.owners.push_back(example_.owner);
    for (size_t i = 0; i < width(); ++i) {
      const Value& value = example_.values[i];
      const size_t count = std::min(remaining(i), room(i));
      row.pieces.push_back({value, offset(i), count, fills_[i]});
      fills_[i] += count;
      const Slice rest{static_cast<int64_t>(offset(i) + count), static_cast<int64_t>(value.length)};
      slices_[i] = is_whole || format_.features[i].is_meta ? Slice() : rest;
    }
    if (is_whole) example_.owner = nullptr;
    return is_whole;
  }

  // Leaves the whole example for the next row, as a feature that cannot be cut has no room.
  bool defer(size_t i) {
    const Feature& feature = format_.features[i];
    if (rows_[0].segments() == 0) {
      fail(ErrorKind::kValue, "the meta feature ", quote(feature.key), " has ", remaining(i),
           " tokens and cannot be cut, but a row holds ", feature.capacity);
    }
    if (feature.is_meta && !std::exchange(has_warned_, true)) {
      post_notice({concat(kName, " closed a row because the meta feature ", quote(feature.key),
                          " was full. A greater length for it would save padding."),
                   nullptr});
    }
    return false;
  }

  void write(std::span<Row> rows, BlockBuilder& output) {
    std::vector<const Row*> alike;
    for (size_t i = 0; i < rows.size(); ++i) {
      alike.push_back(&rows[i]);
      if (i + 1 < rows.size() && are_alike(format_, rows[i], rows[i + 1])) continue;
      output.append(write_rows(format_, rows[i], alike, *meter_, threads_));
      alike.clear();
    }
    for (Row& row : rows) row.clear();
  }

  // The state's row cannot be made again, so this repeats its examples rather than lose any.
  void begin_anew(const Json& parent_state) {
    post_notice({concat(kName, " finds other examples than its state describes, as after a change ",
                        "of a mixture's weights. The examples of its last row are repeated."),
                 nullptr});
    reader_.input().restore(parent_state);
    example_ = {};
    is_last_ = false;
    slices_.assign(width(), {});
    begin_round();
  }

  std::vector<Slice> parse_slices(const Json& state) const {
    if (state.as_dict().size() != state_format_->cut_features.size()) {
      fail(ErrorKind::kValue,
           "the state's 'remainder_slices' must name each feature that is not a ",
           "meta feature, but is ", state.describe());
    }
    std::vector<Slice> slices(width());
    for (const auto& [key, feature] : state_format_->cut_features) {
      const Json::List& pair = state.at(key).as_list();
      if (pair.size() != 2)
        fail(ErrorKind::kValue, "the state's slice of ", quote(key), " must be a start and a stop");
      slices[feature] = {pair[0].as_int(), pair[1].as_int()};
    }
    return slices;
  }

  // False if a mixture gives another example than the one that was cut.
  bool read_remainder() {
    if (const FailurePtr failure = reader_.read(example_)) rethrow(*failure);
    if (!example_) fail(ErrorKind::kValue, "the state has a remainder, but the input has ended");
    for (const auto& [key, feature] : state_format_->cut_features) {
      const auto [start, stop] = slices_[feature];
      const size_t length = example_.values[feature].length;
      if (start >= 0 && start <= stop && static_cast<size_t>(stop) == length) continue;
      if (start >= 0 && start <= stop && follows_mixture_) return false;
      fail(ErrorKind::kValue, "the state's slice of ", quote(key), " is (", start, ", ", stop,
           "), but the example there has ", length, " tokens");
    }
    return true;
  }

  const Format format_;
  const std::shared_ptr<const StateFormat> state_format_;
  const bool splits_full_rows_;
  const bool follows_mixture_;
  const size_t unit_;
  const std::shared_ptr<ThreadShare> threads_;
  const MeterPtr meter_;
  ExampleReader reader_;
  Example example_;  // Between rounds, the remainder.
  std::vector<Slice> slices_;

  std::shared_ptr<const Round> round_;
  std::vector<Row> rows_;  // The first `used_` are the round's: the one being filled, then others.
  std::vector<size_t> fills_;
  size_t used_ = 0;
  size_t ready_ = 0;
  size_t taken_ = 0;
  bool is_filling_ = false;
  bool is_last_ = false;
  bool has_warned_ = false;

  std::vector<Row> block_;  // Kept for its memory.
  Checkpoint returned_;     // Empty if it is the round's.
};

}  // namespace

StreamPtr make_concat_then_split(StreamPtr parent, Format format, SplitSettings settings,
                                 std::shared_ptr<ThreadShare> threads) {
  for (const Feature& feature : format.features) {
    if (feature.capacity == 0)
      fail(ErrorKind::kValue, "the length of ", quote(feature.key), " must be positive");
  }
  const auto meter = std::make_shared<Meter>(kName, format.venue());
  return std::make_shared<ConcatThenSplit>(std::move(parent), std::move(format), settings,
                                           std::move(threads), meter);
}

}  // namespace headrace::packing
