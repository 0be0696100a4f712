#include <hwy/targets.h>

#include <bit>
#include <cmath>
#include <random>

#include "expect.h"
#include "headrace/base/bytes.h"
#include "headrace/data/gather.h"
#include "headrace/data/missing.h"
#include "headrace/ops/table/id_table.h"
#include "headrace/ops/table/table_kernels.h"

namespace headrace::ops {
namespace {

std::vector<uint64_t> results_of_table_kernels() {
  std::mt19937_64 random(1);
  std::vector<double> values = {0.0, -0.0, -1, -2, INFINITY, -INFINITY, NAN};
  for (int i = 0; i < 1000; ++i)
    values.push_back(std::ldexp(static_cast<double>(random()), i % 200 - 150) - (i % 2));
  log1p_in_place(values.data(), values.size());
  std::vector<uint64_t> results(37, load<uint64_t>("09afAF5c"));
  EXPECT_EQ(parse_eight_digits(results.data(), results.size()), 0x09afaf5c);
  for (const double value : values) results.push_back(std::bit_cast<uint64_t>(value));
  std::vector<uint64_t> numbers(203, UINT32_MAX);
  for (size_t i = 1; i < numbers.size(); ++i) numbers[i] = random() >> (32 + i % 32);
  std::vector<uint64_t> rests(numbers.size());
  EXPECT_TRUE(short_remainders(numbers.data(), rests.data(), numbers.size(), 1000));
  results.insert(results.end(), rests.begin(), rests.end());
  IdTable<IntegerKeys> table;
  for (const auto& keys : {rests, numbers, rests})
    table.add(keys, [&](uint32_t id) { results.push_back(id); });
  return results;
}

TEST(Table, GivesTheSameBytesOnEveryInstructionSet) {
  const std::vector<uint64_t> expected = results_of_table_kernels();
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    EXPECT_TRUE(results_of_table_kernels() == expected) << hwy::TargetName(target);
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(Table, KeepsIdsAsItGrows) {
  constexpr int32_t kCount = 100'000;
  std::vector<uint64_t> keys;
  for (uint64_t i = 0; i < 2 * kCount; ++i) keys.push_back(i << 32 | i);  // All with one tag.
  IdTable<IntegerKeys> table;
  uint32_t last = 0;
  table.add(std::span(keys).first(kCount), [&](uint32_t id) { ASSERT_EQ(id, ++last); });
  std::vector<int32_t> ids(keys.size());
  table.find(keys, ids.data());
  for (int32_t i = 0; i < 2 * kCount; ++i) ASSERT_EQ(ids[i], i < kCount ? i + 1 : 0);
}

TEST(Table, GathersMissingValuesWithoutMixingThem) {
  Workspace workspace;
  ArrayBuilder builder(DType::kInt8, Form::kScalar, RowShapes(3, {}), workspace);
  copy_bytes(builder.row(0), "abc");
  const ColumnPtr numbers = builder.finish();
  const ColumnPtr typed = with_presence(numbers, {1, 0, 1});
  EXPECT_EQ(*expect_array(*slice(typed, 2, 1)).row(0), 'c');
  EXPECT_ERROR(kType, "FillMissing", expect_array(*typed));

  const RowRange none{missing_rows(2), 0, 2};
  const ColumnPtr untyped = gather(std::array{none, RowRange{numbers, 1, 2}});
  ASSERT_NE(untyped->as<OptionalColumn>(), nullptr);
  EXPECT_EQ(read_values(untyped, workspace).present, (std::vector<uint8_t>{0, 0, 1, 1}));
  EXPECT_EQ(read_values(slice(untyped, 0, 2), workspace).values, nullptr);

  const MaybeValues both = read_values(gather(std::array{none, RowRange{typed, 0, 3}}), workspace);
  EXPECT_EQ(both.present, (std::vector<uint8_t>{0, 0, 1, 0, 1}));
  EXPECT_EQ(*expect_array(*both.values).row(4), 'c');
}

}  // namespace
}  // namespace headrace::ops
