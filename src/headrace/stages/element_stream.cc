#include "headrace/stages/element_stream.h"

#include <utility>

#include <utility>

#include "headrace/plan/run_stage.h"

namespace headrace {
namespace {

struct ListedTrail final : Trail {
  Json state_after(size_t slot) const override { return places[slot].state(); }
  Origin origin(size_t slot) const override { return places[slot].origin(); }

  std::vector<Checkpoint> places;
};

class ElementStream final : public Stream {
 public:
  ElementStream(StreamPtr parent, ElementStagePtr stage, std::shared_ptr<ThreadShare> threads)
      : Stream(*parent, stage->listed_meters()),
        parent_(std::move(parent)),
        stage_(std::move(stage)),
        threads_(std::move(threads)) {}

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

  Checkpoint checkpoint() override { return parent_->checkpoint(); }
  void start() override { parent_->start(); }
  bool is_resumable() const override { return parent_->is_resumable(); }

  void restore(const Json& state) override {
    parent_->restore(state);
    input_ = {};
    singles_ = {};
    places_.clear();
    has_just_ended_ = false;
  }

 private:
  Parcel next_applied(size_t wanted) {
    if (input_.block.size() == 0) input_ = parent_->next(wanted);
    Workspace workspace(threads_);
    Block block = run_element_stage(*stage_, input_.block, {}, workspace);
    const TrailPtr trail = std::exchange(input_, {}).trail;
    set_origins(block, [&](size_t slot) {
      return [at = Checkpoint{trail, slot}] { return at.origin(); };
    });
    return {std::move(block), trail};
  }

  const StreamPtr parent_;
  const ElementStagePtr stage_;
  const std::shared_ptr<ThreadShare> threads_;

  // The work in hand, which outlasts an interruption.
  Parcel input_;
  BlockBuilder singles_;
  std::vector<Checkpoint> places_;
  bool has_just_ended_ = false;
};

}  // namespace

StreamPtr make_element_stream(StreamPtr parent, ElementStagePtr stage,
                              std::shared_ptr<ThreadShare> threads) {
  return std::make_shared<ElementStream>(std::move(parent), std::move(stage), std::move(threads));
}

}  // namespace headrace
