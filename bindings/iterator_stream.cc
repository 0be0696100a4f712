#include "bindings/iterator_stream.h"

#include "bindings/errors.h"
#include "bindings/json.h"
#include "bindings/objects.h"
#include "headrace/base/host.h"

namespace headrace::python {
namespace {

struct PresentState final : Trail {
  explicit PresentState(WeakFunction function) : get_state(std::move(function)) {}
  Json state_after(size_t /*slot*/) const override {
    return opaque_json(deep_copy(call(get_state.lock(), {})));
  }

  WeakFunction get_state;
};

struct CopiedStates final : Trail {
  explicit CopiedStates(States kind) : are_deferred(kind == States::kDeferred) {}

  // An iterator that has no state to give is at fault only when one is asked for.
  void add(nb::handle get_state) {
    try {
      const nb::object state = call(get_state, {});
      states.emplace_back(share(are_deferred ? state : deep_copy(state)), nullptr);
    } catch (const PythonError&) {
      states.emplace_back(nullptr, std::current_exception());
    }
  }

  Json state_after(size_t slot) const override {
    if (states[slot].second) std::rethrow_exception(states[slot].second);
    PyObject* state = states[slot].first.get();
    return opaque_json(are_deferred ? call(state, {}) : nb::borrow(state));
  }

  bool are_deferred;
  std::vector<std::pair<Reference, std::exception_ptr>> states;
};

class IteratorStream final : public Stream {
 public:
  IteratorStream(const MeterPtr& meter, IteratorMethods methods, States states,
                 std::vector<OutlinePtr> parents)
      : Stream(Venue::kUser, extend_outline(std::move(parents), {meter})),
        meter_(meter),
        methods_(std::move(methods)),
        states_(states),
        present_(states != States::kPresent ? nullptr
                                            : std::make_shared<PresentState>(methods_.get_state)) {}

  Parcel next(size_t wanted) override {
    constexpr size_t kMostSlots = 1024;
    wanted = std::min(wanted, kMostSlots);
    // The end came while a parcel was being filled, and the iterator should see it only once.
    if (std::exchange(has_just_ended_, false)) return {};
    const nb::object next = methods_.next.lock();
    if (!output_) {
      output_.emplace(wanted);
      copies_ = present_ ? nullptr : std::make_shared<CopiedStates>(states_);
    }
    copy_state();
    for (FailurePtr failure; !failure && output_->size() < wanted; copy_state()) {
      check_stop();
      try {
        output_->add_element(call(next, {}));
      } catch (const std::exception&) {
        failure = python_failure(meter_->name);
        has_just_ended_ = failure->ends_stream && output_->size() > 0;
        if (!failure->ends_stream) output_->add_gap(failure);
      }
    }
    Block block = std::exchange(output_, std::nullopt)->finish();
    meter_->count(block.rows(), block.values ? payload_bytes(*block.values) : 0, 0);
    return {std::move(block), present_ ? present_ : std::move(copies_)};
  }

  Checkpoint checkpoint() override {
    if (present_) return {present_, 0};
    const auto copies = std::make_shared<CopiedStates>(states_);
    copies->add(methods_.get_state.lock());
    return {copies, 0};
  }

  void restore(const Json& state) override {
    // An iterator that refuses a state may have taken part of it.
    is_intact_ = false;
    call(methods_.set_state.lock(), {from_json(state).ptr()});
    is_intact_ = true;
    has_just_ended_ = false;
    output_.reset();
  }

  void start() override { call(methods_.start_prefetch.lock(), {}); }

  bool is_resumable() const override { return is_intact_ || present_; }

 private:
  void copy_state() {
    if (copies_ && copies_->states.size() < output_->size())
      copies_->add(methods_.get_state.lock());
  }

  const MeterPtr meter_;
  const IteratorMethods methods_;
  const States states_;
  const TrailPtr present_;
  bool has_just_ended_ = false;
  bool is_intact_ = true;

  // The work in hand, which outlasts an interruption.
  std::optional<ObjectBuilder> output_;
  std::shared_ptr<CopiedStates> copies_;
};

}  // namespace

StreamPtr make_iterator_stream(std::string name, IteratorMethods methods, States states,
                               std::vector<OutlinePtr> parents) {
  return std::make_shared<IteratorStream>(std::make_shared<Meter>(std::move(name), Venue::kUser),
                                          std::move(methods), states, std::move(parents));
}

}  // namespace headrace::python
