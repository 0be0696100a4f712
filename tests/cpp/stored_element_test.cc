// The stored form of an element.

#include "headrace/formats/stored_element.h"

#include "expect.h"
#include "headrace/data/missing.h"

namespace headrace {
namespace {

Block stored_and_read(const Column& column, Workspace& workspace) {
  const ColumnPtr elements = stored::encode(column, workspace);
  return stored::decode(stored::byte_strings(*elements), elements, workspace);
}

TEST(StoredElement, RowsOfOneShapeComeBackDense) {
  Workspace workspace;
  const ColumnPtr rows = dict_column({{"z", array_column(DType::kInt16, {2}, {1, 2, 3, 4}, 2)},
                                      {"a", bytes_column({"", std::string(300, 'x')})}});
  const Block block = stored_and_read(*rows, workspace);
  EXPECT_EQ(show(block), show({rows, {}}));
  EXPECT_TRUE(expect_array(*expect_dict(*block.values).at("z")).dense());
}

TEST(StoredElement, RowsOfSeveralLayoutsKeepTheirOrder) {
  BlockBuilder builder;
  for (int64_t size = 1; size < 4; ++size) {
    builder.append_rows(array_column(DType::kUInt8, {size}, std::vector<int64_t>(size, 7)), 0, 1);
    builder.append_rows(dict_column({{"n", integer_column({size})}}), 0, 1);
  }
  const Block mixed = builder.finish();
  Workspace workspace;
  EXPECT_EQ(show(stored_and_read(*mixed.values, workspace)), show(mixed));
}

TEST(StoredElement, MissingValuesKeepTheirTypeAndTheirColumn) {
  const ColumnPtr rows =
      dict_column({{"a", with_presence(integer_column({1, 9, 3}), {1, 0, 1})},
                   {"b", with_presence(bytes_column({"x", "y", "z"}), {0, 0, 0})},
                   {"c", with_presence(integer_column({9, 2, 9}), {0, 1, 0}, false)}});
  Workspace workspace;
  const Block block = stored_and_read(*rows, workspace);
  const auto field = [&](const char* key) {
    return *expect_dict(*block.values).at(key)->as<OptionalColumn>();
  };
  EXPECT_EQ(field("a").present, (std::vector<uint8_t>{1, 0, 1}));
  EXPECT_EQ(show({field("a").values, {}}), show({integer_column({1, 0, 3}), {}}));
  EXPECT_TRUE(field("a").typed && expect_array(*field("a").values).dense());
  EXPECT_EQ(expect_array(*field("b").values).dtype, DType::kBytes);
  EXPECT_EQ(field("c").present, (std::vector<uint8_t>{0, 1, 0}));
  EXPECT_FALSE(field("c").typed);
}

TEST(StoredElement, AnObjectIsFoundAfterAnyField) {
  Workspace workspace;
  Arena arena(workspace);
  stored::Writer writer(nullptr);
  writer.dict(2, 0);
  writer.key("BBB");  // Its bytes are those of the tag of an object.
  writer.row(*dict_column({{"B", integer_column({66})}}), 0, 1);
  writer.key("last");
  writer.object("opaque");
  const std::string_view element = writer.finish(arena);
  EXPECT_TRUE(stored::holds_objects(element));
  EXPECT_THROW(stored::decode({&element, 1}, nullptr, workspace), DataError);

  writer.row(*dict_column({{"BBB", integer_column({66})}}), 0);
  EXPECT_FALSE(stored::holds_objects(writer.finish(arena)));
}

}  // namespace
}  // namespace headrace
