// Blocks, columns and the operators on them.

#include <random>

#include "expect.h"
#include "headrace/data/gather.h"
#include "headrace/data/stack.h"
#include "headrace/engine/rewrite.h"
#include "headrace/formats/example.h"
#include "headrace/ops/registry.h"
#include "headrace/plan/run_stage.h"

namespace headrace {
namespace {

using Sizes = std::vector<size_t>;

ColumnPtr joined(const std::vector<ColumnPtr>& columns) {
  BlockBuilder builder;
  for (const ColumnPtr& column : columns) builder.append_rows(column, 0, column->rows);
  return builder.finish().values;
}

Strings stacked(const ColumnPtr& column, const Sizes& sizes) {
  Workspace workspace;
  return show({stack(column, sizes, workspace), {}});
}

TEST(Block, SlicesOfSlicesKeepEverySlot) {
  const auto failure = std::make_shared<Failure>();
  failure->error = std::make_exception_ptr(DataError("bad"));
  std::vector<Block> blocks = {{integer_column({1, 2, 3, 4}), {{0, nullptr}, {3, failure}}},
                               {nullptr, {{0, failure}, {1, nullptr}}},
                               {array_column(DType::kInt64, {2}, {1, 2, 3, 4, 5, 6}, 3), {}},
                               {array_column(DType::kInt64, {0}, {}, 2), {}},
                               {bytes_column({"a", "", "ccc"}), {}},
                               {dict_column({{"x", integer_column({7, 8})}}), {}},
                               {dict_column({{"x", bytes_column({"p", "q"})}}), {}}};
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    BlockBuilder builder;
    Strings expected;
    for (size_t parts = 1 + random() % 3; parts > 0; --parts) {
      const Block& block = blocks[random() % blocks.size()];
      const size_t begin = random() % block.size();
      const size_t count = 1 + random() % (block.size() - begin);
      builder.append(slice(block, begin, count));
      const Strings slots = show(block);
      for (size_t i = 0; i < count; ++i) expected.push_back(slots[begin + i]);
    }
    ASSERT_EQ(show(blocks.emplace_back(builder.finish())), expected);
  }
}

TEST(Gather, IsMixedOnlyWhileTheRowsDiffer) {
  const ColumnPtr mixed = joined({integer_column({1, 2}), bytes_column({"a"})});
  EXPECT_EQ(mixed->kind, Column::Kind::kMixed);
  EXPECT_EQ(slice(mixed, 0, 2)->kind, Column::Kind::kArray);
}

TEST(Stack, CopiesOnlyRowsThatLieApart) {
  const ColumnPtr rows = array_column(DType::kUInt8, {2}, {1, 2, 3, 4, 5, 6}, 3);
  Workspace workspace;
  const ColumnPtr batches = stack(rows, Sizes{2, 1}, workspace);
  EXPECT_EQ(show({batches, {}}), (Strings{"uint8(2, 2) 1 2 3 4", "uint8(1, 2) 5 6"}));
  EXPECT_EQ(expect_array(*batches).row(0), expect_array(*rows).row(0));
  EXPECT_EQ(stacked(joined({slice(rows, 2, 1), slice(rows, 0, 1)}), {2}),
            Strings{"uint8(2, 2) 5 6 1 2"});
}

TEST(Stack, SortsKeysAndPromotesTypesBatchByBatch) {
  const auto dict = [](DType dtype, int64_t value, bool reversed) {
    const DictColumn::Field a{"a", array_column(dtype, {}, {value})};
    const DictColumn::Field b{"b", bytes_column({concat(value)})};
    return reversed ? dict_column({b, a}) : dict_column({a, b});
  };
  const ColumnPtr rows = joined({dict(DType::kInt8, -1, true), dict(DType::kUInt8, 200, false),
                                 dict(DType::kFloat32, 3, true)});
  EXPECT_EQ(stacked(rows, {2, 1}), (Strings{"{a: int16(2,) -1 200, b: bytes(2,) -1 200}",
                                            "{a: float32(1,) 3, b: bytes(1,) 3}"}));
}

TEST(Stack, RefusesRowsOfDifferentStructure) {
  const ColumnPtr pair = array_column(DType::kInt64, {2}, {1, 2});
  for (const ColumnPtr& other : {array_column(DType::kInt64, {1}, {1}), integer_column({1}),
                                 bytes_column({"a"}), dict_column({{"a", pair}})}) {
    EXPECT_ERROR(kValue, "same structure", stacked(joined({pair, other}), {2}));
    EXPECT_EQ(stacked(joined({pair, other}), {1, 1}).at(0), "int64(1, 2) 1 2");
  }
}

TEST(Workspace, ParallelForCoversEachIndexOnceAndPassesErrorsOn) {
  std::vector<int> visits(1000);
  Workspace().parallel_for(visits.size(), SIZE_MAX, [&](size_t begin, size_t end) {
    for (size_t i = begin; i < end; ++i) ++visits[i];
  });
  EXPECT_EQ(visits, std::vector<int>(1000, 1));
  const auto fail_at_the_end = [](size_t /*begin*/, size_t end) {
    if (end == 1000) fail_data("late");
  };
  EXPECT_ERROR(kData, "late", Workspace().parallel_for(1000, SIZE_MAX, fail_at_the_end));
}

using Chain = std::vector<ElementStagePtr>;

Strings applied(const Chain& chain, const Strings& records) {
  Block block{bytes_column(records), {}};
  Workspace workspace;
  for (const ElementStagePtr& stage : chain)
    block = run_element_stage(*stage, block, {}, workspace);
  return show(block);
}

ElementStagePtr parser(const Json& features) {
  return make_operator("ParseExample", Json::Dict{{"features", features}});
}

ElementStagePtr on_field(const char* name, const char* field, Json::Dict arguments) {
  arguments.emplace_back("field", Json::List{field});
  return make_operator(name, arguments);
}

std::string example_of(const std::vector<int64_t>& ids, std::string_view raw) {
  example::Builder builder;
  builder.add("ids", ids);
  builder.add("raw", {&raw, 1});
  builder.add("weight", std::vector{0.5F});
  return builder.finish();
}

TEST(ParseExample, ABadRecordTakesOnlyItsOwnSlot) {
  const Json features = Json::Dict{{"ids", feature("int8", {-1})},
                                   {"raw", feature("str", {})},
                                   {"none", feature("uint8", {2}, "\x07")}};
  const Strings records = {example_of({1, -2}, "a"), example_of({300}, "b"), example_of({}, ""),
                           example_of({}, "\xff"), ""};
  EXPECT_EQ(applied({parser(features)}, records),
            (Strings{"{ids: int8(2,) 1 -2, raw: str() a, none: uint8(2,) 7 7}",
                     "! feature 'ids' holds 300, which does not fit in int8",
                     "{ids: int8(0,), raw: str() , none: uint8(2,) 7 7}",
                     "! feature 'raw' is not valid UTF-8; parse it as bytes",
                     "! feature 'raw' is missing, and has no default"}));
}

TEST(ParseExample, ACutRecordIsAnError) {
  const std::string record = example_of({1, 1000}, "raw");
  for (size_t size = 1; size < record.size(); ++size) {
    EXPECT_TRUE(contains(applied({parser({})}, {record.substr(0, size)}).at(0), "! the record"));
  }
}

TEST(ParseExample, OfJoinedRecordsTheLaterFeatureWins) {
  EXPECT_EQ(applied({parser({})}, {example_of({1}, "a") + example_of({2, 3}, "b"), ""}),
            (Strings{"{ids: int64(2,) 2 3, raw: bytes(1,) b, weight: float32(1,) 0.5}", "{}"}));
}

TEST(Rewrite, KeepsTheResultOfAChain) {
  const Chain chain = {
      parser(Json::Dict{{"ids", feature("int64", {-1})},
                        {"raw", feature("bytes", {})},
                        {"weight", feature("float32", {})}}),
      on_field("DecodeRaw", "raw", {{"dtype", "uint8"}, {"shape", Json::List{-1}}}),
      on_field("Cast", "raw", {{"dtype", "float32"}}),
      on_field("Scale", "raw", {{"factor", 0.5}, {"offset", -1}}),
      on_field("Reshape", "raw", {{"shape", Json::List{1, -1}}}),
      on_field("PadOrTrim", "ids", {{"length", 2}, {"value", 0}, {"axis", -1}}),
      on_field("OneHot", "ids", {{"depth", 3}, {"dtype", "bool"}}),
      make_operator("Rename", Json::Dict{{"mapping", Json::Dict{{"raw", "x"}}}}),
      make_operator("Select", Json::Dict{{"keys", Json::List{"x", "ids"}}})};
  const Strings records = {example_of({2}, "\x01\xff"), example_of({1, 2, 9}, "")};
  const Strings expected = {"{x: float32(1, 2) -0.5 126.5, ids: bool(2, 3) 0 0 1 1 0 0}",
                            "{x: float32(1, 0), ids: bool(2, 3) 0 1 0 0 0 1}"};
  EXPECT_EQ(applied(chain, records), expected);
  const Chain rewritten = rewrite(chain);
  EXPECT_EQ(applied(rewritten, records), expected);
  EXPECT_EQ(rewritten.size(), chain.size() - 1);
  EXPECT_TRUE(contains(rewritten[0]->meter().detail, "unused weight"));
}

}  // namespace
}  // namespace headrace
