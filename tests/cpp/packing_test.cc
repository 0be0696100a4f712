// The packers without Python. Their agreement with Grain is tested from there.

#include <numeric>

#include "expect.h"
#include "headrace/data/stack.h"
#include "headrace/engine/iterator.h"
#include "headrace/engine/map_stream.h"
#include "headrace/order/numpy_random.h"
#include "headrace/stages/packing/bin_packing.h"
#include "headrace/stages/packing/concat_then_split.h"
#include "headrace/stages/packing/partition.h"

namespace headrace::packing {
namespace {

// Each example is its own length, that many times.
class Documents final : public Source {
 public:
  explicit Documents(Shape lengths) : Source("documents"), lengths_(std::move(lengths)) {}

  Block read(PositionSpan positions, Workspace& /*workspace*/) const override {
    BlockBuilder block;
    for (const Position position : positions) {
      const int64_t length = lengths_[position];
      const std::vector<int64_t> tokens(length, length);
      block.append_rows(dict_column({{"x", array_column(DType::kInt64, {length}, tokens)}}), 0, 1);
    }
    return block.finish();
  }

  Origin origin(Position position) const override { return {name(), position}; }

 private:
  const Shape lengths_;
};

StreamPtr documents(const Shape& lengths) {
  return make_map_stream(source_node(std::make_shared<Documents>(lengths)), std::ssize(lengths));
}

Format rows_of_five(Output::Part part = Output::Part::kValues) {
  return {{{"x", 5}}, {{"x", 0, part}}};
}

// The numbers of each row, or "!" for a failure.
Strings drain(StreamPtr stream) {
  Iterator iterator(std::move(stream));
  Strings rows;
  while (const std::optional<Element> element = iterator.next()) {
    const std::string text =
        element->failure ? ") !" : show(*expect_dict(*element->column).at("x"), element->row);
    rows.push_back(text.substr(text.find(')') + 2));
  }
  return rows;
}

TEST(Packing, ShufflesAsNumPy) {
  const std::vector<size_t> expected = {2, 4, 3, 6, 5, 0, 1, 7};
  EXPECT_EQ(numpy_permutation(8, {}), expected);
  EXPECT_EQ(numpy_permutation(8, std::vector<uint32_t>{UINT32_MAX}, 1),
            numpy_permutation(8, std::vector<uint32_t>{0, 1}));
}

TEST(Packing, FirstFitAndBestFit) {
  EXPECT_EQ(drain(make_bin_packer(documents({3, 4, 1, 2, 5}), rows_of_five(), {2, false})),
            (Strings{"3 3 3 1 0", "4 4 4 4 0", "2 2 0 0 0", "5 5 5 5 5"}));
  EXPECT_EQ(drain(make_bin_packer(documents({3, 4, 6, 1, 2, 5}), rows_of_five(), {2, true})),
            (Strings{"!", "3 3 3 2 2", "4 4 4 4 1", "5 5 5 5 5"}));
}

TEST(Packing, ConcatThenSplitRestartsPositions) {
  const Format format = rows_of_five(Output::Part::kPositions);
  EXPECT_EQ(drain(make_concat_then_split(documents({3, 4, 1}), format, {})),
            (Strings{"0 1 2 0 1", "0 1 0 0 0"}));
}

TEST(Packing, BatchesOfAGroupShareItsBuffer) {
  const StreamPtr packer = make_bin_packer(documents({5, 5, 5, 5}), rows_of_five(),
                                           {4, false, SIZE_MAX, std::vector<uint32_t>{7}});
  const Parcel rows = packer->next(SIZE_MAX);
  Workspace workspace;
  const ColumnPtr batches = stack(rows.block.values, std::vector<size_t>{2, 2}, workspace);
  EXPECT_EQ(packer->venue(), Venue::kNative);
  EXPECT_EQ(expect_array(*expect_dict(*batches).at("x")).row(1),
            expect_array(*expect_dict(*rows.block.values).at("x")).row(2));
}

TEST(Packing, TheSplitOrderMovesEveryIndexAtAwkwardLengths) {
  for (const Position length : {65535, 65536, 65537}) {
    Positions all(length);
    std::iota(all.begin(), all.end(), 0);
    Positions images = all;
    apply_split_order(length, 1, images);
    EXPECT_NE(images.back(), all.back());
    std::ranges::sort(images);
    EXPECT_EQ(images, all);
  }
}

}  // namespace
}  // namespace headrace::packing
