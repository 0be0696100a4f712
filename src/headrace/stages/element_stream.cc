#include "headrace/stages/element_stream.h"

#include <utility>

#include "headrace/plan/random_stage.h"
#include "headrace/plan/run_stage.h"

namespace headrace {
namespace {

constexpr const char* kCountKey = "index_for_rng";

struct ListedTrail final : Trail {
  Json state_after(size_t slot) const override { return places[slot].state(); }
  Origin origin(size_t slot) const override { return places[slot].origin(); }

  std::vector<Checkpoint> places;
};

size_t random_steps_of(const ElementStage& stage) {
  const auto* random = dynamic_cast<const RandomStage*>(&stage);
  return random != nullptr ? random->random_steps() : 0;
}

// The slot of the first failure, or else the size.
size_t first_failure(const Block& block, size_t from = 0) {
  for (const Gap& gap : block.gaps_in(from, block.size())) {
    if (gap.failure) return gap.slot;
  }
  return block.size();
}

class ElementStream final : public Stream {
 public:
  ElementStream(StreamPtr parent, ElementStagePtr stage, std::shared_ptr<ThreadShare> threads,
                int64_t lane, int64_t lanes)
      : Stream(*parent, stage->listed_meters()),
        parent_(std::move(parent)),
        stage_(std::move(stage)),
        threads_(std::move(threads)),
        random_steps_(random_steps_of(*stage_)),
        lane_(lane),
        lanes_(lanes) {}

  Parcel next(size_t wanted) override {
    constexpr size_t kMostSlots = 1024;
    if (!parent_->on_demand() || !stage_->takes_turns()) return next_applied(wanted);
    // The end came while a parcel was being filled, and the parent should see it only once.
    if (std::exchange(has_just_ended_, false)) return {};
    for (bool is_sound = true; is_sound && singles_.size() < std::min(wanted, kMostSlots);) {
      const Parcel single = next_applied(1);
      has_just_ended_ = single.block.size() == 0 && singles_.size() > 0;
      if (single.block.size() == 0) break;
      is_sound = single.block.gaps.empty();
      singles_.append(single.block);
      for (size_t slot = 0; slot < single.block.size(); ++slot)
        places_.push_back({single.trail, slot});
    }
    const auto trail = std::make_shared<ListedTrail>();
    trail->places = std::exchange(places_, {});
    return {singles_.finish(), trail};
  }

  Checkpoint checkpoint() override {
    const Checkpoint input =
        taken_ > 0 ? Checkpoint{input_.trail, taken_ - 1} : parent_->checkpoint();
    return random_steps_ > 0 ? Checkpoint{counted(input, count_), 0} : input;
  }

  void start() override { parent_->start(); }
  bool is_resumable() const override { return parent_->is_resumable(); }

  void restore(const Json& state) override {
    const Json* inner = &state;
    int64_t count = 0;
    for (size_t step = 0; step < random_steps_; ++step, inner = &inner->at("parent")) {
      expect_state_keys(*inner, {"parent", kCountKey}, "a random map");
      const int64_t outer = std::exchange(count, state_count(*inner, kCountKey));
      if (step > 0 && count != outer)
        fail(ErrorKind::kValue, "the state has unequal counts for the steps of ", stage_->name());
    }
    parent_->restore(*inner);
    count_ = count;
    input_ = {};
    taken_ = 0;
    singles_ = {};
    places_.clear();
    has_just_ended_ = false;
  }

 private:
  // Slots from `first` on, the first of which has brought the count to `count`.
  TrailPtr counted(Checkpoint first, int64_t count) const {
    for (size_t step = 0; step < random_steps_; ++step)
      first = {std::make_shared<CountingTrail>(std::move(first), kCountKey, count - 1, true), 0};
    return first.slot == 0 ? first.trail : std::make_shared<CountingTrail>(std::move(first));
  }

  Parcel next_applied(size_t wanted) {
    if (input_.block.size() == 0) input_ = run_stream(*parent_, wanted);
    if (input_.block.size() == 0) return {};
    size_t slots = std::min(portion_, input_.block.size() - taken_);
    Positions positions;
    if (random_steps_ > 0) {
      slots = std::clamp<size_t>(first_failure(input_.block, taken_) - taken_, 1, slots);
      for (size_t i = 0; i < slots; ++i)
        positions.push_back(join_epoch(count_ + static_cast<int64_t>(i), lanes_, lane_));
    }
    Workspace workspace(threads_);
    Block block =
        run_element_stage(*stage_, slice(input_.block, taken_, slots), positions, workspace);
    size_portion(workspace.peak_bytes() / slots);
    if (random_steps_ > 0) {
      // As in Grain, a failure is not counted. So it goes alone, and what follows is made again.
      const size_t sound = first_failure(block);
      if (sound < slots) {
        portion_ = std::max<size_t>(sound, 1);
        block = slice(block, 0, portion_);
      }
      return hand_over(std::move(block), sound > 0);
    }
    return hand_over(std::move(block), false);
  }

  Parcel hand_over(Block block, bool is_counted) {
    const TrailPtr trail = counted({input_.trail, taken_}, count_ + (is_counted ? 1 : 0));
    if (is_counted) count_ += static_cast<int64_t>(block.size());
    taken_ += block.size();
    if (taken_ == input_.block.size()) {
      input_ = {};
      taken_ = 0;
    }
    set_origins(block, [&](size_t slot) {
      return [at = Checkpoint{trail, slot}] { return at.origin(); };
    });
    return {std::move(block), trail};
  }

  // A stage may make far more bytes than it takes, as a decoder does.
  void size_portion(size_t bytes_per_slot) {
    constexpr size_t kPortionBytes = size_t{32} << 20;
    portion_ =
        std::min(8 * portion_, std::max(kLeastPortion, kPortionBytes / (bytes_per_slot + 1)));
  }

  static constexpr size_t kLeastPortion = 16;

  const StreamPtr parent_;
  const ElementStagePtr stage_;
  const std::shared_ptr<ThreadShare> threads_;
  const size_t random_steps_;
  const int64_t lane_;
  const int64_t lanes_;
  int64_t count_ = 0;
  size_t portion_ = kLeastPortion;

  // The work in hand, which outlasts an interruption.
  Parcel input_;
  size_t taken_ = 0;
  BlockBuilder singles_;
  std::vector<Checkpoint> places_;
  bool has_just_ended_ = false;
};

}  // namespace

StreamPtr make_element_stream(StreamPtr parent, ElementStagePtr stage,
                              std::shared_ptr<ThreadShare> threads, int64_t lane, int64_t lanes) {
  return std::make_shared<ElementStream>(std::move(parent), std::move(stage), std::move(threads),
                                         lane, lanes);
}

}  // namespace headrace
