#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <unordered_map>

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

struct TallyHash {
  size_t operator()(const ExactNumber& number) const noexcept {
    return std::bit_cast<uint64_t>(number.nearest) + std::bit_cast<uint64_t>(number.rest);
  }
  size_t operator()(const std::string& text) const { return std::hash<std::string>()(text); }
};

// Counts exactly up to `limit` distinct keys. Then, as Misra and Gries do, it takes the median
// count off them all, so among n values a count is short by 2 n / limit at most.
template <class Key>
class Tally {
 public:
  using Counts = std::unordered_map<Key, int64_t, TallyHash>;

  void add(const Key& key, size_t limit) {
    if (counts_.size() == limit && !counts_.contains(key)) make_room();
    ++counts_[key];
  }

  // The least of those that tie. There must be one.
  const Key& most_frequent() const {
    const auto comes_first = [](const auto& one, const auto& other) {
      return one.second != other.second ? one.second > other.second : one.first < other.first;
    };
    return std::ranges::min_element(counts_, comes_first)->first;
  }

  const Counts& counts() const { return counts_; }

 private:
  void make_room() {
    std::vector<int64_t> counts;
    counts.reserve(counts_.size());
    for (const auto& entry : counts_) counts.push_back(entry.second);
    const auto median = counts.begin() + std::ssize(counts) / 2;
    std::ranges::nth_element(counts, median);
    for (auto& entry : counts_) entry.second -= *median;
    std::erase_if(counts_, [](const auto& entry) { return entry.second <= 0; });
  }

  Counts counts_;
};

// Counts each component's values. A string's key starts with 's' for str, or 'b' for bytes.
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
      const char kind = input.dtype == DType::kStr ? 's' : 'b';
      for (const std::string_view text : std::span(input.strings(row).data(), layout.items()))
        strings_.add(key_.assign(1, kind).append(text), most);
      return;
    }
    read_numbers(input, row, count, run_);
    layout.for_each([&](size_t item, size_t component) {
      if (std::isnan(run_[item])) {
        ++missing_;
      } else {
        numbers_[component].add({run_[item] + 0.0, rest_of(input, row, item)}, most);
      }
    });
  }

  double rest_of(const ArrayColumn& input, size_t row, size_t item) const {
    if (is_float(input.dtype) || std::abs(run_[item]) < 0x1p53) return 0;
    const char* at = input.row(row) + item * sizeof(int64_t);
    const __int128 exact =
        is_signed(input.dtype) ? __int128{load<int64_t>(at)} : __int128{load<uint64_t>(at)};
    return static_cast<double>(exact - static_cast<__int128>(run_[item]));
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
    if (!strings_.counts().empty()) {
      add_text(arrays, std::string_view(strings_.most_frequent()).substr(1), workspace);
      return arrays;
    }

    auto* nearest = arrays.add<double>("nearest", DType::kFloat64, components_.shape(), workspace);
    auto* rest = arrays.add<double>("rest", DType::kFloat64, components_.shape(), workspace);
    for (size_t component = 0; component < numbers_.size(); ++component) {
      if (numbers_[component].counts().empty()) components_.fail_empty(component);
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
    const auto& numbers = numbers_[0].counts();
    const auto& strings = strings_.counts();
    FittedArrays arrays;
    auto* exact =
        arrays.add<ExactNumber>("numbers", DType::kFloat64, {std::ssize(numbers), 2}, workspace);
    auto* ends = arrays.add<int64_t>("ends", DType::kInt64, {std::ssize(strings)}, workspace);
    auto* counts = arrays.add<int64_t>("counts", DType::kInt64,
                                       {std::ssize(numbers) + std::ssize(strings) + 1}, workspace);
    for (const auto& [number, count] : numbers) {
      *exact++ = number;
      *counts++ = count;
    }
    std::string text;
    for (const auto& [key, count] : strings) {
      *ends++ = std::ssize(text.append(key));
      *counts++ = count;
    }
    *counts = missing_;
    add_text(arrays, text, workspace);
    return arrays;
  }

 private:
  size_t limit() const override { return SIZE_MAX; }
};

// axis. Gives the text of a string, or else the two parts of a number for each component.
const AccumulatorRegistration kMostFrequent("MostFrequent", construct_accumulator<MostFrequent>);

// Gives the distinct numbers, the strings' keys as text and ends, and the counts of the numbers,
// the strings and the missing values.
const AccumulatorRegistration kAllCounts("Counts", construct_accumulator<AllCounts>);

}  // namespace
}  // namespace headrace::ops
