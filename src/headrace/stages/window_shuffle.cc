#include "headrace/stages/window_shuffle.h"

#include <algorithm>
#include <numeric>

#include "headrace/base/host.h"
#include "headrace/order/permutation.h"

#include "headrace/plan/narrowing.h"

namespace headrace {
namespace {

constexpr const char* kWindowShuffleName = "window_shuffle";

class WindowShuffle final : public IndexStage, public PassesElements {
 public:
  WindowShuffle(Position length, Position window_size, uint32_t seed)
      : IndexStage(kWindowShuffleName), length_(length), window_size_(window_size), seed_(seed) {}

  Routes route(PositionSpan positions) const override {
    Routes routes;
    Positions& images = routes.branches.emplace_back().positions;
    std::vector<uint64_t> offsets;
    for (size_t begin = 0; begin < positions.size(); begin += offsets.size()) {
      const Position window = split_epoch(positions[begin], window_size_).epoch;
      const Position first = join_epoch(window, window_size_, 0);
      offsets.clear();
      for (size_t i = begin;
           i < positions.size() && split_epoch(positions[i], window_size_).epoch == window; ++i) {
        offsets.push_back(positions[i] - first);
      }
      const Permutation permutation(window_size_ - 1, seed_ + static_cast<uint32_t>(window));
      permutation.apply(offsets);
      for (size_t i = 0; i < offsets.size(); ++i) {
        images.push_back(within_epoch(positions[begin + i], first, offsets[i], permutation));
      }
    }
    return routes;
  }

 private:
  // Walking on along the permutation's cycle changes only the images that had left their epoch.
  Position within_epoch(Position position, Position first, uint64_t offset,
                        const Permutation& permutation) const {
    const __int128 epoch_start = __int128{position} - split_epoch(position, length_).offset;
    const auto image = [&] { return __int128{first} + offset; };
    while (image() < epoch_start || image() >= epoch_start + length_)
      permutation.apply({&offset, 1});
    return join_epoch(1, first, static_cast<Position>(offset));
  }

  const Position length_;
  const Position window_size_;
  const uint32_t seed_;
};

struct Window {
  Checkpoint before;
  Checkpoint after;
  int64_t index = 0;
  bool reverse = true;
  std::vector<uint64_t> order;
  std::vector<std::pair<size_t, Checkpoint>> runs;  // Where each run of its elements begins.
};

Json window_state(const Checkpoint& start, int64_t index, size_t taken, bool reverse) {
  return Json::Dict{{"parent_window_start_state", start.state()},
                    {"window_index", index},
                    {"pos_in_window", taken},
                    {"reverse", reverse}};
}

struct WindowTrail final : Trail {
  WindowTrail(std::shared_ptr<const Window> of_window, size_t taken_at_first)
      : window(std::move(of_window)), taken(taken_at_first) {}

  Json state_after(size_t slot) const override {
    if (taken + slot > 0 && taken + slot == window->order.size()) {
      return window_state(window->after, window->index + 1, 0, window->reverse);
    }
    return window_state(window->before, window->index, taken + slot, window->reverse);
  }

  Origin origin(size_t slot) const override {
    if (taken + slot == 0) return {};
    const size_t place = window->order[taken + slot - 1];
    const auto& [begin, first] =
        *(std::ranges::upper_bound(window->runs, place, {}, &std::pair<size_t, Checkpoint>::first) -
          1);
    return first.trail->origin(first.slot + place - begin);
  }

  std::shared_ptr<const Window> window;
  size_t taken;
};

class WindowShuffleStream final : public Stream {
 public:
  WindowShuffleStream(StreamPtr parent, size_t window_size, uint32_t seed, bool reverse,
                      const MeterPtr& meter)
      : Stream(*parent, {meter}),
        input_(std::move(parent)),
        window_size_(window_size),
        seed_(seed),
        reverse_(reverse),
        meter_(meter) {
    begin_window(0);
  }

  Parcel next(size_t wanted) override {
    if (window_->order.empty()) {
      // A failure comes before its window, which goes on filling at the next call.
      if (const FailurePtr failure = fill()) return {{nullptr, {{0, failure}}}, checkpoint().trail};
      if (window_->order.empty()) return {};
    }
    const MeterTimer timer(*meter_);
    const size_t count = std::min(on_demand() ? wanted : SIZE_MAX, window_->order.size() - taken_);
    const auto trail = std::make_shared<WindowTrail>(window_, taken_ + 1);
    BlockBuilder output;
    for (const uint64_t slot : std::span(window_->order).subspan(taken_, count))
      output.append(elements_, slot, 1);
    taken_ += count;
    if (taken_ == window_->order.size()) begin_window(window_->index + 1);
    meter_->count(count, 0, 0);
    return {output.finish(), trail};
  }

  Checkpoint checkpoint() override {
    if (!window_->order.empty()) return {std::make_shared<WindowTrail>(window_, taken_), 0};
    // The window itself is still changing.
    const auto empty =
        std::make_shared<Window>(Window{window_->before, {}, window_->index, reverse_, {}, {}});
    return {std::make_shared<WindowTrail>(empty, 0), 0};
  }

  void restore(const Json& state) override {
    const bool is_old =
        std::holds_alternative<Json::Dict>(state.value()) && state.find("reverse") == nullptr;
    if (is_old) {
      expect_state_keys(state, {"parent_window_start_state", "window_index", "pos_in_window"},
                        kWindowShuffleName);
    } else {
      expect_state_keys(state,
                        {"parent_window_start_state", "window_index", "pos_in_window", "reverse"},
                        kWindowShuffleName);
    }
    if ((is_old || state.at("reverse").as_bool()) != reverse_) {
      fail(ErrorKind::kValue,
           "Checkpoint reverse configuration does not match dataset reverse configuration.");
    }
    const auto taken = static_cast<size_t>(state_count(state, "pos_in_window"));
    input_.restore(state.at("parent_window_start_state"));
    is_last_ = false;
    begin_window(state_count(state, "window_index"));
    if (taken == 0) return;
    // An element's failure came before the state was taken. Any other would change the window.
    while (const FailurePtr failure = fill()) {
      if (!failure->is_skippable) std::rethrow_exception(failure->error);
      check_interrupt();
    }
    const size_t size = window_->order.size();
    if (taken > (size > 0 ? size : window_size_)) {
      fail(ErrorKind::kValue, "the state's 'pos_in_window' is ", taken, ", but the window holds ",
           size);
    }
    if (taken < size) taken_ = taken;
    // Grain 0.2.18 has counted a finished window already.
    if (taken == size) begin_window(window_->index + (is_old ? 0 : 1));
  }

  void start() override { input_.stream().start(); }

 private:
  void begin_window(int64_t index) {
    window_ = std::make_shared<Window>(Window{input_.checkpoint(), {}, index, reverse_, {}, {}});
    filling_ = {};
    elements_ = {};
    taken_ = 0;
  }

  // Completes the window, unless it meets a failure first.
  FailurePtr fill() {
    while (filling_.size() < window_size_ && !is_last_) {
      is_last_ = !input_.fill_before_end(window_size_ - filling_.size());
      if (is_last_) break;
      const size_t sound = input_.sound_slots(window_size_ - filling_.size());
      if (sound == 0) return input_.take(1).block.gaps[0].failure;
      window_->runs.emplace_back(filling_.size(), input_.here());
      filling_.append(input_.block(), input_.slot(), sound);
      input_.advance(sound);
    }
    if (filling_.size() == 0) return nullptr;
    const MeterTimer timer(*meter_);
    elements_ = filling_.finish();
    window_->after = input_.checkpoint();
    std::vector<uint64_t>& order = window_->order;
    order.resize(elements_.size());
    std::iota(order.begin(), order.end(), 0);
    Permutation(order.size() - 1, seed_ + static_cast<uint32_t>(window_->index)).apply(order);
    if (reverse_) std::ranges::reverse(order);
    return nullptr;
  }

  Cursor input_;
  const size_t window_size_;
  const uint32_t seed_;
  const bool reverse_;
  const MeterPtr meter_;
  std::shared_ptr<Window> window_;
  BlockBuilder filling_;
  Block elements_;
  size_t taken_ = 0;
  bool is_last_ = false;
};

}  // namespace

IndexStagePtr make_window_shuffle(Position length, Position window_size, uint32_t seed) {
  return std::make_shared<WindowShuffle>(length, window_size, seed);
}

StreamPtr make_window_shuffle_stream(StreamPtr parent, size_t window_size, uint32_t seed,
                                     bool reverse) {
  return std::make_shared<WindowShuffleStream>(std::move(parent), window_size, seed, reverse,
                                               native_meter(kWindowShuffleName));
}

}  // namespace headrace
