#include "headrace/stages/skip_errors.h"

#include "headrace/base/host.h"
#include "headrace/plan/drops.h"

namespace headrace {
namespace {

constexpr const char* kSkipErrorsName = "skip_errors";

// Not PassesElements: which elements it drops must not depend on the fields that later stages use.
class SkipErrors final : public IndexStage {
 public:
  explicit SkipErrors(double max_fraction)
      : IndexStage(kSkipErrorsName),
        ledger_(std::make_shared<ErrorLedger>(max_fraction, listed_meters()[0])) {}

  Routes route(PositionSpan positions) const override {
    return {{{0, {positions.begin(), positions.end()}}}, {}};
  }

  Block assemble(std::vector<Block> blocks, const Routes& /*routes*/,
                 Workspace& /*workspace*/) const override {
    for (const Gap& gap : blocks[0].gaps) {
      if (gap.failure) gap.failure->ledgers.push_back(ledger_);
    }
    return std::move(blocks[0]);
  }

 private:
  const std::shared_ptr<ErrorLedger> ledger_;
};

class SkipErrorsStream final : public Stream {
 public:
  SkipErrorsStream(StreamPtr parent, double max_fraction, const MeterPtr& meter)
      : Stream(*parent, {meter}),
        input_(std::move(parent)),
        meter_(meter),
        max_fraction_(max_fraction) {
    forget();
  }

  Parcel next(size_t wanted) override {
    while (input_.fill(wanted)) {
      const size_t sound = input_.sound_slots(on_demand() ? wanted : SIZE_MAX);
      if (sound > 0 || !ledger_->admit(seen_, input_.failure_here())) {
        seen_ += static_cast<Position>(std::max<size_t>(sound, 1));
        meter_->count(sound, 0, 0);
        return input_.take(std::max<size_t>(sound, 1));
      }
      ++seen_;
      input_.advance(1);
      check_interrupt();
    }
    return {};
  }

  Checkpoint checkpoint() override { return input_.checkpoint(); }

  void restore(const Json& state) override {
    input_.restore(state);
    forget();
  }

  void start() override { input_.stream().start(); }

 private:
  // The state is the parent's, so windows count from the last restore.
  void forget() {
    ledger_.emplace(max_fraction_, meter_);
    seen_ = 0;
  }

  Cursor input_;
  const MeterPtr meter_;
  const double max_fraction_;
  std::optional<ErrorLedger> ledger_;
  Position seen_ = 0;
};

}  // namespace

IndexStagePtr make_skip_errors(double max_fraction) {
  return std::make_shared<SkipErrors>(max_fraction);
}

StreamPtr make_skip_errors_stream(StreamPtr parent, double max_fraction) {
  return std::make_shared<SkipErrorsStream>(std::move(parent), max_fraction,
                                            native_meter(kSkipErrorsName));
}

}  // namespace headrace
