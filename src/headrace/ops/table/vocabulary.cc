#include "headrace/ops/table/vocabulary.h"

#include <numeric>
#include <random>
#include <utility>

#include "headrace/base/bytes.h"
#include "headrace/ops/fitted/accumulator.h"
#include "headrace/ops/table/id_table.h"
#include "headrace/ops/table/items.h"

namespace headrace::ops {
namespace {

bool is_negative_or_huge(uint64_t key) { return key >> 63 != 0; }

// Of 64 flags.
uint64_t as_bits(const uint8_t* flags) {
  uint64_t bits = 0;
  for (size_t at = 0; at < 64; at += 8) {
    const auto eight = load<uint64_t>(reinterpret_cast<const char*>(flags + at));
    bits |= eight * 0x0102040810204080 >> 56 << at;
  }
  return bits;
}

// Packed strings, or packed integers of 64 bits.
ColumnPtr as_keys(const ColumnPtr& values, Workspace& workspace) {
  const ArrayColumn& array = *values->as<ArrayColumn>();
  // Python's empty list passes for floats.
  if (is_float(array.dtype) && array.shapes.total_items() > 0) {
    fail(ErrorKind::kType, "expected integers or strings, not ", describe(array),
         "; Bucketize numbers floats");
  }
  const bool is_kept = is_string(array.dtype) || array.dtype == DType::kUInt64;
  return packed_as(values, is_kept ? array.dtype : DType::kInt64, workspace);
}

template <class Keys>
class VocabularyLookup final : public ValueKernel {
 public:
  using Key = typename Keys::Key;

  VocabularyLookup(std::span<const Key> entries, DType dtype)
      : table_(entries.size()), dtype_(dtype) {
    table_.add(entries, [](uint32_t /*id*/) {});
    if (table_.keys().size() != entries.size())
      fail(ErrorKind::kValue, "the vocabulary has an entry twice");
  }

 private:
  std::optional<DType> made_type() const override { return DType::kInt32; }

  ColumnPtr transform(const ColumnPtr& values, const uint8_t* /*present*/,
                      Workspace& workspace) const override {
    const ColumnPtr column = as_keys(values, workspace);
    const DType dtype = column->as<ArrayColumn>()->dtype;
    ArrayBuilder output = result_like(*values, DType::kInt32, workspace);
    const std::span ids(output.row_as<int32_t>(0), output.column().shapes.total_items());
    if (ids.empty() || table_.keys().size() == 0) {
      std::ranges::fill(ids, 0);
      return output.finish();
    }
    if (is_string(dtype) != is_string(dtype_)) {
      fail(ErrorKind::kType, "the vocabulary holds ", is_string(dtype_) ? "strings" : "integers",
           ", not ", describe(*values));
    }
    const std::span<const Key> keys = flat_items<Key>(column);
    table_.find(keys, ids.data());
    if constexpr (std::is_integral_v<Key>) {
      // A negative number has the bits of a huge one.
      for (size_t i = 0; dtype != dtype_ && i < keys.size(); ++i)
        ids[i] = is_negative_or_huge(keys[i]) ? 0 : ids[i];
    }
    return output.finish();
  }

  IdTable<Keys> table_;
  const DType dtype_;
};

class VocabularyAccumulator final : public Accumulator {
 public:
  explicit VocabularyAccumulator(const Json& arguments)
      : min_count_(arguments.at("min_count").as_int()),
        max_size_(arguments.at("max_size").is_null() ? SIZE_MAX
                                                     : arguments.at("max_size").as_int()),
        needs_counts_(min_count_ > 1 || max_size_ != SIZE_MAX) {}

  ColumnPtr prepare(const ColumnPtr& values, Workspace& workspace) const override {
    return map_values(values, [&](const ColumnPtr& alike, const uint8_t* /*present*/) {
      return as_keys(alike, workspace);
    });
  }

  void add(const Column& prepared, Workspace& workspace) override {
    const auto* optional = prepared.as<OptionalColumn>();
    if (optional != nullptr && !optional->values) return;
    const ArrayColumn& array = expect_array(optional != nullptr ? *optional->values : prepared);
    const ColumnPtr values = packed({ColumnPtr(), &array}, workspace);
    std::vector<uint8_t> room;
    const uint8_t* present =
        item_presence(array, optional != nullptr ? optional->present.data() : nullptr, room);
    if (is_string(array.dtype)) {
      add_present(flat_items<std::string_view>(values), present, array.dtype, strings_);
    } else {
      add_present(flat_items<uint64_t>(values), present, array.dtype, integers_);
    }
    if (strings_.keys().size() > 0 && integers_.keys().size() > 0)
      fail(ErrorKind::kType, "a vocabulary cannot hold both integers and strings");
    if (has_negative_ && has_huge_)
      fail(ErrorKind::kValue, "no integer type holds both negative numbers and those from 2**63");
  }

  FittedArrays finish(Workspace& workspace) override {
    // They are let go of here, for the next field's arrays and the tables of the fitted operator.
    const auto integers = std::exchange(integers_, IdTable<IntegerKeys>());
    const auto strings = std::exchange(strings_, IdTable<StringKeys>());
    const std::vector<uint32_t> kept = choose(integers.keys().size() + strings.keys().size());
    FittedArrays arrays;
    if (strings.keys().size() == 0) {
      auto* entry = arrays.add<uint64_t>("integers", has_huge_ ? DType::kUInt64 : DType::kInt64,
                                         {std::ssize(kept)}, workspace);
      for (const uint32_t index : kept) *entry++ = integers.keys()[index];
      return arrays;
    }
    auto* end = arrays.add<int64_t>("ends", DType::kInt64, {std::ssize(kept)}, workspace);
    int64_t total = 0;
    for (const uint32_t index : kept) *end++ = total += std::ssize(strings.keys()[index]);
    char* free = arrays.add<char>(has_bytes_ ? "bytes" : "text", DType::kUInt8, {total}, workspace);
    for (const uint32_t index : kept) free = copy_bytes(free, strings.keys()[index]);
    return arrays;
  }

 private:
  template <class Key, class Table>
  void add_present(std::span<const Key> keys, const uint8_t* present, DType dtype, Table& table) {
    if (present == nullptr) return add_keys(keys, dtype, table);
    std::array<Key, 512> run;
    for (size_t i = 0; i < keys.size();) {
      size_t count = 0;
      const size_t end = std::min(keys.size(), i + run.size());
      for (; i + 64 <= end; i += 64) {
        for (uint64_t bits = as_bits(present + i); bits != 0; bits &= bits - 1)
          run[count++] = keys[i + std::countr_zero(bits)];
      }
      for (; i < end; count += present[i++]) run[count] = keys[i];
      add_keys(std::span<const Key>(run.data(), count), dtype, table);
    }
  }

  template <class Key, class Table>
  void add_keys(std::span<const Key> keys, DType dtype, Table& table) {
    if constexpr (std::is_integral_v<Key>) {
      if (is_negative_or_huge(std::reduce(keys.begin(), keys.end(), Key{0}, std::bit_or<>())))
        (dtype == DType::kUInt64 ? has_huge_ : has_negative_) = true;
    } else if (dtype == DType::kBytes && !keys.empty()) {
      has_bytes_ = true;
    }
    if (!needs_counts_) return table.add(keys, [](uint32_t /*id*/) {});
    table.add(keys, [this](uint32_t id) {
      if (id > counts_.size()) counts_.push_back(0);
      ++counts_[id - 1];
    });
  }

  // The places of the entries to keep, in order. Of equally frequent ones, the earlier wins.
  std::vector<uint32_t> choose(size_t seen) {
    std::vector<uint32_t> kept(seen);
    std::iota(kept.begin(), kept.end(), 0);
    if (!needs_counts_) return kept;
    const std::vector<uint64_t> counts = std::move(counts_);
    std::erase_if(kept, [&](uint32_t index) { return counts[index] < min_count_; });
    if (kept.size() <= max_size_) return kept;
    const auto goes_before = [&](uint32_t one, uint32_t other) {
      return counts[one] != counts[other] ? counts[one] > counts[other] : one < other;
    };
    std::ranges::nth_element(kept, kept.begin() + static_cast<ptrdiff_t>(max_size_), goes_before);
    kept.resize(max_size_);
    std::ranges::sort(kept);
    return kept;
  }

  const uint64_t min_count_;
  const size_t max_size_;
  const bool needs_counts_;
  IdTable<IntegerKeys> integers_;
  IdTable<StringKeys> strings_;
  std::vector<uint64_t> counts_;  // By id.
  bool has_negative_ = false;
  bool has_huge_ = false;
  bool has_bytes_ = false;
};

// min_count, max_size: a number or null.
const AccumulatorRegistration kVocabularyFit("Vocabulary",
                                             construct_accumulator<VocabularyAccumulator>);

}  // namespace

uint64_t id_table_seed() {
  static const uint64_t seed = [] {
    std::random_device device;
    return uint64_t{device()} << 32 | device();
  }();
  return seed;
}

ValueKernelPtr make_vocabulary_kernel(const Column& arrays, Workspace& workspace) {
  const DictColumn& dict = expect_dict(arrays);
  if (const ColumnPtr* integers = dict.find("integers")) {
    const DType dtype = expect_array(**integers).dtype;
    const ColumnPtr entries = as_keys(*integers, workspace);
    return std::make_shared<VocabularyLookup<IntegerKeys>>(flat_items<uint64_t>(entries), dtype);
  }
  const bool is_text = dict.find("text") != nullptr;
  const ArrayColumn& joined = expect_array(*dict.at(is_text ? "text" : "bytes"));
  const std::string_view bytes(joined.row(0), joined.row_bytes(0));
  const ColumnPtr ends = packed_as(dict.at("ends"), DType::kInt64, workspace);
  std::vector<std::string_view> entries;
  size_t start = 0;
  for (const uint64_t end : flat_items<uint64_t>(ends)) {
    if (end < start || end > bytes.size())
      fail(ErrorKind::kValue, "the vocabulary's strings are out of place");
    entries.push_back(bytes.substr(start, end - start));
    if (is_text && !is_utf8(entries.back()))
      fail(ErrorKind::kValue, "the vocabulary's text is not UTF-8");
    start = end;
  }
  return std::make_shared<VocabularyLookup<StringKeys>>(entries, DType::kBytes);
}

}  // namespace headrace::ops
