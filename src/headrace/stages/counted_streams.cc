#include "headrace/stages/counted_streams.h"

#include "headrace/base/host.h"

namespace headrace {
namespace {

// A stream whose state is its parent's and one count.
class CountedStream : public Stream {
 public:
  Checkpoint checkpoint() override { return {trail_from(input_.checkpoint(), false), 0}; }

  void restore(const Json& state) override {
    expect_state_keys(state, {"parent", key_}, meter_->name);
    const int64_t count = state_count(state, key_);
    if (count > most_)
      fail(ErrorKind::kValue, "the state's ", quote(key_), " is ", count, ", but the last is ",
           most_);
    input_.restore(state.at("parent"));
    count_ = count;
  }

  void start() override { input_.stream().start(); }

 protected:
  CountedStream(StreamPtr parent, const MeterPtr& meter, const char* key, int64_t most)
      : Stream(*parent, {meter}),
        input_(std::move(parent)),
        most_(most),
        meter_(meter),
        key_(key) {}

  // The next sound slots, up to `most`, or else one failure.
  Parcel take(size_t most, bool counts_elements) {
    const size_t sound = input_.sound_slots(most);
    const TrailPtr trail = trail_from(input_.here(), counts_elements && sound > 0);
    if (counts_elements) count_ += static_cast<int64_t>(sound);
    meter_->count(sound, 0, 0);
    return {input_.take(std::max<size_t>(sound, 1)).block, trail};
  }

  Cursor input_;
  const int64_t most_;
  int64_t count_ = 0;

 private:
  TrailPtr trail_from(Checkpoint first, bool counts_slots) const {
    return std::make_shared<CountingTrail>(std::move(first), key_, count_, counts_slots);
  }

  const MeterPtr meter_;
  const char* key_;
};

class RepeatStream final : public CountedStream {
 public:
  RepeatStream(StreamPtr parent, int64_t epochs)
      : CountedStream(std::move(parent), native_meter("repeat"), "epoch", epochs) {}

  Parcel next(size_t wanted) override {
    remember_start();
    for (bool is_rewound = false; count_ < most_; is_rewound = true) {
      if (input_.fill_before_end(wanted)) return take(on_demand() ? wanted : SIZE_MAX, false);
      if (is_rewound && most_ == kInfinite) break;
      if (++count_ < most_) input_.restore(*start_);
      check_interrupt();
    }
    return {};
  }

  void restore(const Json& state) override {
    remember_start();
    CountedStream::restore(state);
  }

 private:
  void remember_start() {
    if (!start_) start_ = input_.checkpoint().state();
  }

  std::optional<Json> start_;
};

class LimitStream final : public CountedStream {
 public:
  LimitStream(StreamPtr parent, int64_t count)
      : CountedStream(std::move(parent), native_meter("limit"), "count_elements_read", count) {}

  Parcel next(size_t wanted) override {
    const size_t most =
        std::min(on_demand() ? wanted : SIZE_MAX, static_cast<size_t>(most_ - count_));
    return most > 0 && input_.fill(most) ? take(most, true) : Parcel();
  }
};

}  // namespace

StreamPtr make_repeat_stream(StreamPtr parent, int64_t epochs) {
  return std::make_shared<RepeatStream>(std::move(parent), epochs);
}

StreamPtr make_limit_stream(StreamPtr parent, int64_t count) {
  return std::make_shared<LimitStream>(std::move(parent), count);
}

}  // namespace headrace
