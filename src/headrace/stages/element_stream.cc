#include "headrace/stages/element_stream.h"

#include <utility>

#include "headrace/plan/run_stage.h"

namespace headrace {
namespace {

class ElementStream final : public Stream {
 public:
  ElementStream(StreamPtr parent, ElementStagePtr stage, std::shared_ptr<ThreadShare> threads)
      : Stream(*parent, stage->listed_meters()),
        parent_(std::move(parent)),
        stage_(std::move(stage)),
        threads_(std::move(threads)) {}

  Parcel next(size_t wanted) override {
    Parcel parcel = parent_->next(wanted);
    Workspace workspace(threads_);
    parcel.block = run_element_stage(*stage_, parcel.block, {}, workspace);
    set_origins(parcel.block, [&](size_t slot) {
      return [at = Checkpoint{parcel.trail, slot}] { return at.origin(); };
    });
    return parcel;
  }

  Checkpoint checkpoint() override { return parent_->checkpoint(); }
  void restore(const Json& state) override { parent_->restore(state); }
  void start() override { parent_->start(); }

 private:
  const StreamPtr parent_;
  const ElementStagePtr stage_;
  const std::shared_ptr<ThreadShare> threads_;
};

}  // namespace

StreamPtr make_element_stream(StreamPtr parent, ElementStagePtr stage,
                              std::shared_ptr<ThreadShare> threads) {
  return std::make_shared<ElementStream>(std::move(parent), std::move(stage), std::move(threads));
}

}  // namespace headrace
