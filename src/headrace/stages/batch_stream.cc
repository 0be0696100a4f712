#include "headrace/stages/batch_stream.h"

#include <algorithm>
#include <utility>

#include "headrace/data/missing.h"
#include "headrace/plan/run_stage.h"

namespace headrace {
namespace {

struct BatchTrail final : Trail {
  struct Bounds {
    Checkpoint first;
    Checkpoint after;
  };

  Json state_after(size_t slot) const override { return batches[slot].after.state(); }

  Origin origin(size_t slot) const override {
    Origin origin = batches[slot].first.origin();
    origin.starts_batch = true;
    return origin;
  }

  std::vector<Bounds> batches;
};

class BatchStream final : public Stream {
 public:
  BatchStream(StreamPtr parent, size_t batch_size, bool drop_remainder, CollatorPtr collator,
              std::shared_ptr<ThreadShare> threads)
      : Stream(*parent, collator->listed_meters()),
        input_(std::move(parent)),
        batch_size_(batch_size),
        drop_remainder_(drop_remainder),
        collator_(std::move(collator)),
        threads_(std::move(threads)) {}

  Parcel next(size_t /*wanted*/) override {
    if (sizes_.empty()) {
      const FailurePtr failure = fill_batch();
      trail_ = std::make_shared<BatchTrail>();
      trail_->batches.push_back({std::exchange(first_, {}), input_.checkpoint()});
      const bool has_batch =
          filling_.size() == batch_size_ || (filling_.size() > 0 && !drop_remainder_);
      if (!has_batch || (failure && !failure->ends_stream)) {
        forget();
        return failure ? Parcel{{nullptr, {{0, failure}}}, trail_} : Parcel();
      }
      sizes_ = {filling_.size()};
      add_batches_at_hand();
      elements_ = filling_.finish();
    }
    Workspace workspace(threads_);
    Block batches = run_collator(*collator_, elements_, sizes_, workspace);
    set_origins(batches, [&](size_t slot) -> std::function<Origin()> {
      if (const auto member = member_at_fault(batches.gap_at(slot)->failure->error))
        return [place = place_of(slot, *member)] { return place.origin(); };
      return [trail = trail_, slot] { return trail->origin(slot); };
    });
    forget();
    return {std::move(batches), std::move(trail_)};
  }

  Checkpoint checkpoint() override { return input_.checkpoint(); }
  void start() override { input_.stream().start(); }
  bool is_resumable() const override { return input_.stream().is_resumable(); }

  void restore(const Json& state) override {
    input_.restore(state);
    forget();
  }

 private:
  // Stops at a failure, and returns it.
  FailurePtr fill_batch() {
    while (filling_.size() < batch_size_ && input_.fill(batch_size_ - filling_.size())) {
      if (filling_.size() == 0) first_ = input_.here();
      const size_t sound = input_.sound_slots(batch_size_ - filling_.size());
      if (sound == 0) return input_.take(1).block.gaps[0].failure;
      runs_.emplace_back(filling_.size(), input_.here());
      filling_.append(input_.block(), input_.slot(), sound);
      input_.advance(sound);
    }
    return nullptr;
  }

  // They cost less now than one by one.
  void add_batches_at_hand() {
    while (!on_demand() && input_.sound_slots(batch_size_) == batch_size_) {
      Checkpoint first = input_.here();
      filling_.append(input_.block(), input_.slot(), batch_size_);
      input_.advance(batch_size_);
      trail_->batches.push_back({std::move(first), input_.checkpoint()});
      sizes_.push_back(batch_size_);
    }
  }

  // The first batch is made of runs, and each later one lies within a block.
  Checkpoint place_of(size_t batch, size_t member) const {
    std::pair<size_t, Checkpoint> run{0, trail_->batches[batch].first};
    for (const auto& each : runs_) {
      if (batch == 0 && each.first <= member) run = each;
    }
    return {run.second.trail, run.second.slot + member - run.first};
  }

  void forget() {
    runs_.clear();
    filling_ = {};
    elements_ = {};
    sizes_.clear();
  }

  Cursor input_;
  const size_t batch_size_;
  const bool drop_remainder_;
  const CollatorPtr collator_;
  const std::shared_ptr<ThreadShare> threads_;

  // The work in hand, which outlasts an interruption.
  BlockBuilder filling_;
  Checkpoint first_;
  std::vector<std::pair<size_t, Checkpoint>> runs_;  // Where each begins in the first batch.
  Block elements_;
  std::vector<size_t> sizes_;
  std::shared_ptr<BatchTrail> trail_;
};

}  // namespace

StreamPtr make_batch_stream(StreamPtr parent, size_t batch_size, bool drop_remainder,
                            CollatorPtr collator, std::shared_ptr<ThreadShare> threads) {
  if (batch_size == 0) fail(ErrorKind::kValue, "batch_size must be positive.");
  return std::make_shared<BatchStream>(std::move(parent), batch_size, drop_remainder,
                                       std::move(collator), std::move(threads));
}

}  // namespace headrace
