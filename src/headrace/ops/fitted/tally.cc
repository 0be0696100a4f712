#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "headrace/base/bytes.h"
#include "headrace/ops/fitted/accumulator.h"
#include "headrace/ops/fitted/components.h"

namespace headrace::ops {
namespace {

// A number of any type, exactly: `rest` is what an integer loses in becoming a double.
struct ExactNumber {
  auto operator<=>(const ExactNumber&) const = default;

  double nearest;
  double rest;
};

// An item of a numeric array, given the double that is `nearest` to it.
ExactNumber exactly(double nearest, const ArrayColumn& input, size_t row, size_t item) {
  if (is_float(input.dtype) || std::abs(nearest) < 0x1p53) return {nearest + 0.0, 0};
  const char* at = input.row(row) + item * sizeof(int64_t);
  const __int128 exact =
      is_signed(input.dtype) ? __int128{load<int64_t>(at)} : __int128{load<uint64_t>(at)};
  return {nearest, static_cast<double>(exact - static_cast<__int128>(nearest))};
}

// A string's key starts with 's' for str, or 'b' for bytes.
const std::string& make_key(DType dtype, std::string_view text, std::string& key) {
  return key.assign(1, dtype == DType::kStr ? 's' : 'b').append(text);
}

uint64_t tally_hash(const ExactNumber& number) {
  const auto bits = std::bit_cast<uint64_t>(number.nearest) + std::bit_cast<uint64_t>(number.rest);
  const auto product = static_cast<unsigned __int128>(bits ^ (bits >> 32)) * 0x9e3779b97f4a7c15;
  return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
}

uint64_t tally_hash(const std::string& text) { return std::hash<std::string>()(text); }

// Counts exactly up to `limit` distinct keys. Then, as Misra and Gries do, it takes the median
// count off them all, so among n values a count is short by 2 n / limit at most.
template <class Key>
class Tally {
 public:
  struct Entry {
    Key key{};
    int64_t count = 0;  // None in a free slot.
  };

  void add(const Key& key, size_t limit) {
    if (Entry& found = slot_of(key); found.count > 0) {
      ++found.count;
      return;
    }
    if (size_ == limit) rebuild(slots_.size(), median_count());
    insert(key, 1);
  }

  // The count of the key, which is `if_new` from now on if it had none.
  int64_t count_or(const Key& key, int64_t if_new) {
    if (const Entry& found = slot_of(key); found.count > 0) return found.count;
    insert(key, if_new);
    return if_new;
  }

  // The least of those that tie. There must be one.
  const Key& most_frequent() const {
    const auto comes_first = [](const Entry& one, const Entry& other) {
      return one.count != other.count ? one.count > other.count : one.key < other.key;
    };
    return std::ranges::min_element(slots_, comes_first)->key;
  }

  int64_t size() const { return static_cast<int64_t>(size_); }

  void for_each(FunctionRef<void(const Key&, int64_t)> visit) const {
    for (const Entry& entry : slots_) {
      if (entry.count > 0) visit(entry.key, entry.count);
    }
  }

 private:
  void insert(const Key& key, int64_t count) {
    if (2 * size_ == slots_.size()) rebuild(2 * slots_.size(), 0);
    slot_of(key) = {key, count};
    ++size_;
  }

  Entry& slot_of(const Key& key) {
    for (size_t place = tally_hash(key);; ++place) {
      Entry& entry = slots_[place & (slots_.size() - 1)];
      if (entry.count == 0 || entry.key == key) return entry;
    }
  }

  int64_t median_count() const {
    std::vector<int64_t> counts;
    counts.reserve(size_);
    for_each([&](const Key& /*key*/, int64_t count) { counts.push_back(count); });
    const auto median = counts.begin() + size() / 2;
    std::ranges::nth_element(counts, median);
    return *median;
  }

  void rebuild(size_t slots, int64_t taken_off) {
    size_ = 0;
    for (Entry& entry : std::exchange(slots_, std::vector<Entry>(slots))) {
      if (entry.count <= taken_off) continue;
      Entry& place = slot_of(entry.key);
      place = {std::move(entry.key), entry.count - taken_off};
      ++size_;
    }
  }

  std::vector<Entry> slots_ = std::vector<Entry>(4);  // A power of two, at most half full.
  size_t size_ = 0;
};

// Counts each component's values.
class Tallying : public Accumulator {
 public:
  explicit Tallying(const Json& arguments) : components_(arguments) {}

  ColumnPtr prepare(const ColumnPtr& values, Workspace& /*workspace*/) const override {
    return map_values(values, [](const ColumnPtr& alike, const uint8_t*) { return alike; });
  }

  void add(const Column& prepared, Workspace& /*workspace*/) final {
    if (const auto* optional = prepared.as<OptionalColumn>())
      missing_ += std::ranges::count(optional->present, 0);
    for_each_present_run(prepared, [this](const ArrayColumn& input, size_t row, size_t count) {
      add_run(input, row, count);
    });
  }

 protected:
  virtual size_t limit() const = 0;

  Components components_;
  std::vector<Tally<ExactNumber>> numbers_;
  Tally<std::string> strings_;
  int64_t missing_ = 0;

 private:
  void add_run(const ArrayColumn& input, size_t row, size_t count) {
    components_.settle(components_.within(input.shapes[row]));
    Layout layout = components_.layout(input.shapes[row]);
    layout.outer *= count;
    numbers_.resize(layout.components);
    const size_t most = limit();
    if (is_string(input.dtype)) {
      for (const std::string_view text : std::span(input.strings(row).data(), layout.items()))
        strings_.add(make_key(input.dtype, text, key_), most);
      return;
    }
    read_numbers(input, row, count, run_);
    layout.for_each([&](size_t item, size_t component) {
      if (std::isnan(run_[item])) {
        ++missing_;
      } else {
        numbers_[component].add(exactly(run_[item], input, row, item), most);
      }
    });
  }

  std::vector<double> run_;
  std::string key_;
};

void add_text(FittedArrays& arrays, std::string_view text, Workspace& workspace) {
  std::ranges::copy(text, arrays.add<char>("text", DType::kUInt8, {std::ssize(text)}, workspace));
}

class MostFrequent final : public Tallying {
 public:
  using Tallying::Tallying;

  ColumnPtr prepare(const ColumnPtr& values, Workspace& workspace) const override {
    return map_layouts(Tallying::prepare(values, workspace), [&](const ColumnPtr& alike) {
      const ColumnPtr array = read_values(alike, workspace).values;
      if (array && is_float(array->as<ArrayColumn>()->dtype)) finite_doubles(alike, workspace);
      return alike;
    });
  }

  FittedArrays finish(Workspace& workspace) override {
    FittedArrays arrays;
    if (strings_.size() > 0) {
      add_text(arrays, std::string_view(strings_.most_frequent()).substr(1), workspace);
      return arrays;
    }

    auto* nearest = arrays.add<double>("nearest", DType::kFloat64, components_.shape(), workspace);
    auto* rest = arrays.add<double>("rest", DType::kFloat64, components_.shape(), workspace);
    for (size_t component = 0; component < numbers_.size(); ++component) {
      if (numbers_[component].size() == 0) components_.fail_empty(component);
      const ExactNumber number = numbers_[component].most_frequent();
      nearest[component] = number.nearest;
      rest[component] = number.rest;
    }
    return arrays;
  }

 private:
  size_t limit() const override { return components_.distinct_values(); }
};

class AllCounts final : public Tallying {
 public:
  explicit AllCounts(const Json& /*arguments*/) : Tallying(Json::Dict{{"axis", Json::List()}}) {
    numbers_.resize(1);
  }

  FittedArrays finish(Workspace& workspace) override {
    const Tally<ExactNumber>& numbers = numbers_[0];
    FittedArrays arrays;
    auto* exact =
        arrays.add<ExactNumber>("numbers", DType::kFloat64, {numbers.size(), 2}, workspace);
    auto* ends = arrays.add<int64_t>("ends", DType::kInt64, {strings_.size()}, workspace);
    auto* counts = arrays.add<int64_t>("counts", DType::kInt64,
                                       {numbers.size() + strings_.size() + 1}, workspace);
    numbers.for_each([&](const ExactNumber& number, int64_t count) {
      *exact++ = number;
      *counts++ = count;
    });
    std::string text;
    strings_.for_each([&](const std::string& key, int64_t count) {
      *ends++ = std::ssize(text.append(key));
      *counts++ = count;
    });
    *counts = missing_;
    add_text(arrays, text, workspace);
    return arrays;
  }

 private:
  size_t limit() const override { return SIZE_MAX; }
};

class LabelNumbering final : public Accumulator {
 public:
  explicit LabelNumbering(const Json& /*arguments*/) {}

  ColumnPtr prepare(const ColumnPtr& values, Workspace& /*workspace*/) const override {
    return map_values(values, [](const ColumnPtr& alike, const uint8_t*) {
      if (alike->as<ArrayColumn>()->shapes.rank() > 0) fail(ErrorKind::kType, "expected scalars");
      return alike;
    });
  }

  void add(const Column& prepared, Workspace& /*workspace*/) override {
    const size_t first = labels_.size();
    const auto add_missing_until = [&](size_t row) {
      while (labels_.size() < first + row) add_missing();
    };
    for_each_present_run(prepared, [&](const ArrayColumn& input, size_t row, size_t count) {
      add_missing_until(row);
      if (is_string(input.dtype)) {
        for (const std::string_view text : std::span(input.strings(row).data(), count))
          add_label(strings_.count_or(make_key(input.dtype, text, key_), distinct_ + 1));
        return;
      }
      read_numbers(input, row, count, run_);
      for (size_t i = 0; i < count; ++i) {
        if (std::isnan(run_[i])) {
          add_missing();
        } else {
          add_label(numbers_.count_or(exactly(run_[i], input, row, i), distinct_ + 1));
        }
      }
    });
    add_missing_until(prepared.rows);
  }

  FittedArrays finish(Workspace& workspace) override {
    FittedArrays arrays;
    std::ranges::copy(
        labels_, arrays.add<int64_t>("labels", DType::kInt64, {std::ssize(labels_)}, workspace));
    return arrays;
  }

 private:
  void add_label(int64_t ordinal) {
    distinct_ = std::max(distinct_, ordinal);
    labels_.push_back(ordinal - 1);
  }

  void add_missing() {
    if (missing_ == 0) missing_ = distinct_ + 1;
    add_label(missing_);
  }

  // In the place of its count each value has its ordinal, from 1.
  Tally<ExactNumber> numbers_;
  Tally<std::string> strings_;
  int64_t missing_ = 0;
  int64_t distinct_ = 0;
  std::vector<int64_t> labels_;
  std::vector<double> run_;
  std::string key_;
};

// Gives each scalar's label: its value's number, from 0, in the order of first appearance.
const AccumulatorRegistration kLabels("Labels", construct_accumulator<LabelNumbering>);

// axis. Gives the text of a string, or else the two parts of a number for each component.
const AccumulatorRegistration kMostFrequent("MostFrequent", construct_accumulator<MostFrequent>);

// Gives the distinct numbers, the strings' keys as text and ends, and the counts of the numbers,
// the strings and the missing values.
const AccumulatorRegistration kAllCounts("Counts", construct_accumulator<AllCounts>);

}  // namespace
}  // namespace headrace::ops
