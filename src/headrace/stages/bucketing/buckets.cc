#include "headrace/stages/bucketing/buckets.h"

#include <algorithm>

#include <utility>

#include "headrace/base/host.h"
#include "headrace/stages/bucketing/padded_round.h"
#include "headrace/stages/packing/example_reader.h"

namespace headrace::bucketing {
namespace {

constexpr const char* kName = "bucket_by_length";
constexpr int64_t kVersion = 1;
constexpr int64_t kNone = -1;

// Part of the stored format. Its 31 bits pass through any JSON reader.
int64_t fold(int64_t checksum, int64_t number) {
  constexpr int64_t kPrime = 2'147'483'647;
  return (checksum * 48'271 + number % kPrime + 1) % kPrime;
}

Json describe_settings(const Settings& settings) {
  const auto list = [](const std::vector<int64_t>& numbers) {
    return Json::List(numbers.begin(), numbers.end());
  };
  return Json::Dict{{"boundaries", list(settings.boundaries)},
                    {"batch_sizes", list(settings.batch_sizes)},
                    {"consumers", settings.consumers},
                    {"patience", settings.patience}};
}

// What waits in the buckets. Of the `read` slots after `start`, each bucket holds those that belong
// in it from its first on.
struct Waiting {
  Checkpoint start;
  int64_t read = 0;
  std::vector<int64_t> firsts;  // kNone for an empty bucket.
  int64_t checksum = 0;         // Of the places and lengths of those elements.
};

struct Round {
  Origin origin() const {
    if (batches == 0) return {};
    Origin found = first_element.origin();
    found.starts_batch = true;
    return found;
  }

  std::shared_ptr<const Json> settings;
  size_t batches = 0;  // None if this is only a place.
  Waiting before;
  Waiting after;
  Checkpoint first_element;
};

struct RoundTrail final : Trail {
  Json state_after(size_t slot) const override {
    const auto& [round, taken] = slots[slot];
    const bool is_over = taken == round->batches;
    const Waiting& waiting = is_over ? round->after : round->before;
    return Json::Dict{{"version", kVersion},
                      {"settings", *round->settings},
                      {"parent", waiting.start.state()},
                      {"read", waiting.read},
                      {"firsts", Json::List(waiting.firsts.begin(), waiting.firsts.end())},
                      {"checksum", waiting.checksum},
                      {"next_batch", is_over ? 0 : taken}};
  }

  Origin origin(size_t slot) const override { return slots[slot].first->origin(); }

  // Each with its round, and how many batches of that have been taken.
  std::vector<std::pair<std::shared_ptr<const Round>, size_t>> slots;
};

struct Bucket {
  BlockBuilder elements;
  int64_t first = 0;  // The number of its first element among the slots read.
  Checkpoint before_first;
  Checkpoint first_element;
  int64_t checksum = 0;
};

class BucketStream final : public Stream {
 public:
  BucketStream(StreamPtr parent, Layout layout, Settings settings,
               std::shared_ptr<ThreadShare> threads, const MeterPtr& meter)
      : Stream(*parent, {meter}),
        input_(std::move(parent)),
        layout_(std::move(layout)),
        settings_(std::move(settings)),
        described_(std::make_shared<Json>(describe_settings(settings_))),
        threads_(std::move(threads)),
        meter_(meter),
        buckets_(settings_.boundaries.size()) {}

  Parcel next(size_t wanted) override {
    // Small rounds cost less to copy than to hand over one by one. A large one goes alone, since
    // only then can the host borrow its memory.
    constexpr size_t kLargeRound = size_t{64} << 10;
    const auto trail = std::make_shared<RoundTrail>();
    BlockBuilder output;
    for (bool wants_more = true; wants_more;) {
      if (const FailurePtr failure = round_ ? nullptr : fill(output.size() == 0)) {
        output.append_gap(failure);
        trail->slots.emplace_back(present_place(), 0);
      }
      if (!round_) break;
      const size_t count = std::min(on_demand() ? wanted : SIZE_MAX, batches_.size() - taken_);
      output.append(batches_, taken_, count);
      for (size_t i = 0; i < count; ++i) trail->slots.emplace_back(round_, ++taken_);
      wants_more = !on_demand() && batches_.values && payload_bytes(*batches_.values) < kLargeRound;
      if (taken_ == batches_.size()) forget_round();
    }
    return {output.finish(), trail};
  }

  Checkpoint checkpoint() override {
    const auto trail = std::make_shared<RoundTrail>();
    trail->slots.emplace_back(round_ ? round_ : present_place(), taken_);
    return {trail, 0};
  }

  void restore(const Json& state) override {
    const bool is_dict = std::holds_alternative<Json::Dict>(state.value());
    if (is_dict && state.find("version") != nullptr && state.at("version") != Json(kVersion)) {
      fail(ErrorKind::kValue, "the state of ", kName, " has the version ",
           state.at("version").describe(), ", but only ", kVersion, " can be read");
    }
    if (is_dict && state.as_dict().size() == 2) {
      expect_state_keys(state, {"version", "parent"}, kName);
      return begin_at(state.at("parent"));
    }
    expect_state_keys(state,
                      {"version", "settings", "parent", "read", "firsts", "checksum", "next_batch"},
                      kName);
    for (const auto& [key, own] : described_->as_dict()) {
      if (state.at("settings").at(key) != own)
        fail(ErrorKind::kValue, "the state is of ", kName, " with other ", quote(key));
    }
    const Waiting saved = parse_waiting(state);
    const int64_t taken = count_up_to(state, "next_batch", settings_.consumers - 1);
    begin_at(state.at("parent"));
    refill(saved);
    if (taken == 0) return;
    if (fill(true) || !round_ || read_ != saved.read)
      fail(ErrorKind::kValue, "the state's 'next_batch' is ", taken, ", but no round has begun");
    taken_ = static_cast<size_t>(taken);
  }

  void start() override { input_.stream().start(); }

 private:
  static int64_t count_up_to(const Json& state, const char* key, int64_t most) {
    const int64_t count = state_count(state, key);
    if (count > most) fail(ErrorKind::kValue, "the state's ", quote(key), " cannot be ", count);
    return count;
  }

  Waiting parse_waiting(const Json& state) const {
    Waiting saved{
        {}, count_up_to(state, "read", settings_.patience), {}, state_count(state, "checksum")};
    for (const Json& first : state.at("firsts").as_list()) saved.firsts.push_back(first.as_int());
    const auto is_in_range = [&](int64_t first) { return first >= kNone && first < saved.read; };
    if (saved.firsts.size() != buckets_.size() || !std::ranges::all_of(saved.firsts, is_in_range))
      fail(ErrorKind::kValue, "the state's 'firsts' must hold a place or -1 for each bucket");
    return saved;
  }

  void begin_at(const Json& parent_state) {
    input_.restore(parent_state);
    std::ranges::fill(buckets_, Bucket());
    forget_round();
    read_ = 0;
    oldest_ = full_ = nullptr;
    end_ = {};
  }

  // Reads again what was waiting, and passes over what had been delivered.
  void refill(const Waiting& saved) {
    while (read_ < saved.read && !end_.trail && full_ == nullptr) {
      if (const FailurePtr failure = read_one(&saved.firsts)) packing::pass_over(*failure);
    }
    const Waiting found = waiting();
    if (found.read == saved.read && found.firsts == saved.firsts &&
        found.checksum == saved.checksum) {
      return;
    }
    fail(ErrorKind::kValue, "the elements that were waiting in ", kName,
         " are not those that the pipeline gives now, so some would be lost. The stages before it "
         "must give the same elements again; to change a mixture's weights, use its `changes`. To "
         "go on anyway and repeat up to ",
         saved.read, " elements, keep only 'version' and 'parent' in this stage's state");
  }

  Waiting waiting() {
    Waiting now;
    now.start = oldest_ ? oldest_->before_first : end_.trail ? end_ : input_.checkpoint();
    now.read = oldest_ ? read_ - oldest_->first : 0;
    now.firsts.reserve(buckets_.size());
    for (const Bucket& bucket : buckets_) {
      now.firsts.push_back(bucket.elements.size() > 0 ? bucket.first - oldest_->first : kNone);
      now.checksum = fold(now.checksum, bucket.checksum);
    }
    return now;
  }

  std::shared_ptr<const Round> present_place() {
    return std::make_shared<Round>(Round{described_, 0, {}, waiting(), {}});
  }

  // Makes the next round, unless it first meets a failure, the end or, without `may_wait`, the last
  // of the input at hand. The round goes on filling at the next call.
  FailurePtr fill(bool may_wait) {
    while (full_ == nullptr) {
      if (oldest_ != nullptr && (end_.trail || read_ - oldest_->first >= settings_.patience)) break;
      if (end_.trail || (!may_wait && input_.available() == 0)) return nullptr;
      if (FailurePtr failure = read_one(nullptr)) return failure;
    }
    empty_out(full_ != nullptr ? *full_ : *oldest_);
    return nullptr;
  }

  // With `firsts`, an element before its bucket's first is left out.
  FailurePtr read_one(const std::vector<int64_t>* firsts) {
    Checkpoint before = input_.checkpoint();
    if (input_.available() == 0) check_interrupt();
    if (!input_.fill_before_end(1)) {
      end_ = std::move(before);
      return nullptr;
    }
    FailurePtr failure = input_.failure_here();
    try {
      if (!failure) sort_element(std::move(before), firsts);
    } catch (const std::exception&) {
      failure = current_failure(kName);
      failure->origin = [place = input_.here()] { return place.origin(); };
    }
    input_.advance(1);
    ++read_;
    return failure;
  }

  void sort_element(Checkpoint before, const std::vector<int64_t>* firsts) {
    const Block& block = input_.block();
    if (block.gap_at(input_.slot()) != nullptr) fail(ErrorKind::kType, "None has no length");
    const size_t row = block.row_of(input_.slot());
    const int64_t length = length_of(layout_, *block.values, row);
    const std::vector<int64_t>& boundaries = settings_.boundaries;
    if (length > boundaries.back()) {
      fail(ErrorKind::kValue, "an element of length ", length, " fits no bucket, since the last ",
           "boundary is ", boundaries.back(), ". Raise that, or cut or filter the elements first");
    }
    const size_t index = std::ranges::lower_bound(boundaries, length) - boundaries.begin();
    if (firsts != nullptr && ((*firsts)[index] == kNone || read_ < (*firsts)[index])) return;
    Bucket& bucket = buckets_[index];
    if (bucket.elements.size() == 0) {
      bucket.first = read_;
      bucket.before_first = std::move(before);
      bucket.first_element = input_.here();
      if (oldest_ == nullptr) oldest_ = &bucket;
    }
    bucket.elements.append_rows(block.values, row, 1);
    bucket.checksum = fold(fold(bucket.checksum, read_ - bucket.first), length);
    if (std::cmp_equal(bucket.elements.size(), settings_.batch_sizes[index] * settings_.consumers))
      full_ = &bucket;
  }

  void empty_out(Bucket& bucket) {
    const auto consumers = static_cast<size_t>(settings_.consumers);
    const auto round = std::make_shared<Round>(Round{described_, consumers, {}, {}, {}});
    if (consumers > 1) round->before = waiting();
    Bucket emptied = std::exchange(bucket, {});
    oldest_ = full_ = nullptr;
    for (Bucket& other : buckets_) {
      if (other.elements.size() > 0 && (!oldest_ || other.first < oldest_->first)) oldest_ = &other;
    }
    round->after = waiting();
    round->first_element = std::move(emptied.first_element);
    round_ = round;
    write_batches(emptied.elements, settings_.boundaries[&bucket - buckets_.data()]);
  }

  void write_batches(BlockBuilder& elements, int64_t boundary) {
    const MeterTimer timer(*meter_);
    Workspace workspace(threads_);
    try {
      batches_.values = make_round(layout_, elements.finish().values, boundary, round_->batches,
                                   *meter_, workspace);
      meter_->count(batches_.rows(), payload_bytes(*batches_.values), 0);
    } catch (const std::exception&) {
      // Each consumer keeps its turn.
      for (size_t slot = 0; slot < round_->batches; ++slot) {
        batches_.gaps.push_back({slot, current_failure(kName)});
        batches_.gaps.back().failure->origin = [round = round_] { return round->origin(); };
      }
    }
    meter_->add_help(workspace.helper_cpu_time());
  }

  void forget_round() {
    round_ = nullptr;
    batches_ = {};
    taken_ = 0;
  }

  Cursor input_;
  const Layout layout_;
  const Settings settings_;
  const std::shared_ptr<const Json> described_;
  const std::shared_ptr<ThreadShare> threads_;
  const MeterPtr meter_;

  std::vector<Bucket> buckets_;
  Bucket* oldest_ = nullptr;  // The one whose first element has waited longest.
  Bucket* full_ = nullptr;
  int64_t read_ = 0;
  Checkpoint end_;  // Once the input has ended, its state just before.

  // The round that is being handed over.
  std::shared_ptr<const Round> round_;
  Block batches_;
  size_t taken_ = 0;
};

}  // namespace

void check_settings(const Settings& settings) {
  constexpr int64_t kMostConsumers = int64_t{1} << 16;
  constexpr int64_t kLimit = int64_t{1} << 31;
  const auto& [boundaries, sizes, consumers, patience] = settings;
  const auto is_in_range = [](int64_t number) { return number > 0 && number < kLimit; };
  if (boundaries.empty() || !std::ranges::all_of(boundaries, is_in_range) ||
      std::ranges::adjacent_find(boundaries, std::greater_equal()) != boundaries.end()) {
    fail(ErrorKind::kValue, "the boundaries must rise, and lie between 1 and 2**31 - 1");
  }
  if (sizes.size() != boundaries.size()) {
    fail(ErrorKind::kValue, "there are ", boundaries.size(), " boundaries, but ", sizes.size(),
         " batch sizes; each bucket needs one of each");
  }
  if (!std::ranges::all_of(sizes, is_in_range))
    fail(ErrorKind::kValue, "the batch sizes must lie between 1 and 2**31 - 1");
  if (consumers < 1 || consumers > kMostConsumers)
    fail(ErrorKind::kValue, "consumers must lie between 1 and ", kMostConsumers);
  if (patience < 1) fail(ErrorKind::kValue, "patience must be positive");
}

StreamPtr make_bucket_stream(StreamPtr parent, Layout layout, Settings settings,
                             std::shared_ptr<ThreadShare> threads) {
  check_settings(settings);
  const auto meter = std::make_shared<Meter>(kName, layout.stacker->venue());
  meter->detail = concat(settings.boundaries.size(), " buckets, patience ", settings.patience);
  return std::make_shared<BucketStream>(std::move(parent), std::move(layout), std::move(settings),
                                        std::move(threads), meter);
}

}  // namespace headrace::bucketing
