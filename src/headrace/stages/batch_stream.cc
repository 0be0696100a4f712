#include "headrace/stages/batch_stream.h"

#include <algorithm>
#include <utility>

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
    const auto trail = std::make_shared<BatchTrail>();
    BlockBuilder elements;
    Checkpoint first;
    FailurePtr failure;
    while (!failure && elements.size() < batch_size_ &&
           input_.fill(batch_size_ - elements.size())) {
      if (elements.size() == 0) first = input_.here();
      const size_t needed = std::min(input_.available(), batch_size_ - elements.size());
      const size_t sound = input_.sound_slots(needed);
      elements.append(input_.block(), input_.slot(), sound);
      input_.advance(sound);
      if (sound < needed) failure = input_.take(1).block.gaps[0].failure;
    }
    trail->batches.push_back({first, input_.checkpoint()});
    const bool has_batch =
        elements.size() == batch_size_ || (elements.size() > 0 && !drop_remainder_);
    if (failure && !(failure->ends_stream && has_batch)) return {{nullptr, {{0, failure}}}, trail};
    if (!has_batch) return {};

    std::vector<size_t> sizes = {elements.size()};
    // Further batches that are at hand cost less now than one by one.
    while (!on_demand() && input_.sound_slots(batch_size_) == batch_size_) {
      first = input_.here();
      elements.append(input_.block(), input_.slot(), batch_size_);
      input_.advance(batch_size_);
      trail->batches.push_back({first, input_.checkpoint()});
      sizes.push_back(batch_size_);
    }
    Workspace workspace(threads_);
    Block batches = run_collator(*collator_, elements.finish(), sizes, workspace);
    set_origins(batches,
                [&](size_t slot) { return [trail, slot] { return trail->origin(slot); }; });
    return {std::move(batches), trail};
  }

  Checkpoint checkpoint() override { return input_.checkpoint(); }
  void restore(const Json& state) override { input_.restore(state); }
  void start() override { input_.stream().start(); }

 private:
  Cursor input_;
  const size_t batch_size_;
  const bool drop_remainder_;
  const CollatorPtr collator_;
  const std::shared_ptr<ThreadShare> threads_;
};

}  // namespace

StreamPtr make_batch_stream(StreamPtr parent, size_t batch_size, bool drop_remainder,
                            CollatorPtr collator, std::shared_ptr<ThreadShare> threads) {
  if (batch_size == 0) fail(ErrorKind::kValue, "batch_size must be positive.");
  return std::make_shared<BatchStream>(std::move(parent), batch_size, drop_remainder,
                                       std::move(collator), std::move(threads));
}

}  // namespace headrace
