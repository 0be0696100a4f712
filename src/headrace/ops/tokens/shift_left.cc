#include <algorithm>

#include "headrace/base/bytes.h"
#include "headrace/ops/field_operator.h"
#include "headrace/ops/registry.h"
#include "headrace/ops/tensor/padding_item.h"

namespace headrace::ops {
namespace {

// Calls `visitor(T{})` with the unsigned type of that size.
template <class Visitor>
void visit_size(size_t size, const Visitor& visitor) {
  if (size == 1) return visitor(uint8_t{});
  if (size == 2) return visitor(uint16_t{});
  return size == 4 ? visitor(uint32_t{}) : visitor(uint64_t{});
}

// Overwrites the items of one line that end a segment, or lie in none.
template <class Id>
void fill_segment_ends(const char* ids, size_t count, char* line, std::string_view fill) {
  constexpr size_t kStride = 16;
  const auto id = [ids](size_t i) { return load<Id>(ids + i * sizeof(Id)); };
  for (size_t begin = 0; begin + 1 < count; begin += kStride) {
    // Most strides lie within one segment, which the compiler's vectors tell at once.
    if (begin + kStride < count && id(begin) != 0) {
      Id difference = 0;
      for (size_t i = begin; i < begin + kStride; ++i) difference |= id(i) ^ id(i + 1);
      if (difference == 0) continue;
    }
    visit_size(fill.size(), [&]<class Item>(Item) {
      const auto item = load<Item>(fill.data());
      for (size_t i = begin; i < std::min(begin + kStride, count - 1); ++i) {
        if (id(i) == 0 || id(i) != id(i + 1)) store(line + i * sizeof item, item);
      }
    });
  }
}

class ShiftLeft final : public ElementStage {
 public:
  explicit ShiftLeft(const Json& arguments)
      : ElementStage(Fields(arguments).label("ShiftLeft")),
        fields_(arguments),
        fill_(arguments.at("fill")),
        segment_keys_(parse_keys(arguments.find("segment_ids"))) {
    if (fields_.from.empty() && !segment_keys_.empty())
      fail(ErrorKind::kValue, "segment_ids names a field, so `field` cannot be None");
  }

  Block apply(const ColumnPtr& input, PositionSpan /*positions*/,
              Workspace& workspace) const override {
    const ArrayColumn* segments = segment_keys_.empty() ? nullptr : &segments_of(*input);
    const auto transform = [&](const ColumnPtr& values) {
      return shift(*values->as<ArrayColumn>(), segments, workspace);
    };
    return {fields_.apply(input, workspace, transform), {}};
  }

  ElementStagePtr narrowed(NeededFields& needed) const override {
    fields_.narrow(needed);
    if (needed) needed->insert(segment_keys_.begin(), segment_keys_.end());
    return nullptr;
  }

 private:
  const ArrayColumn& segments_of(const Column& input) const {
    const Column& ids = *expect_dict(input).at(segment_keys_[0]);
    const auto* array = ids.as<ArrayColumn>();
    if (array == nullptr || !(is_integer(array->dtype) || array->shapes.total_items() == 0)) {
      fail(ErrorKind::kType, "the segment ids ", quote(segment_keys_[0]), " must be integers, not ",
           describe(ids));
    }
    return *array;
  }

  static void expect_same_shapes(const ArrayColumn& input, const ArrayColumn& segments) {
    for (size_t row = 0; row < input.rows; ++row) {
      if (std::ranges::equal(input.shapes[row], segments.shapes[row])) continue;
      fail(ErrorKind::kValue, "its shape is ", describe_shape(input.shapes[row]),
           ", but that of the segment ids is ", describe_shape(segments.shapes[row]));
    }
  }

  ColumnPtr shift(const ArrayColumn& input, const ArrayColumn* segments,
                  Workspace& workspace) const {
    if (input.shapes.rank() == 0 || is_string(input.dtype))
      fail(ErrorKind::kType, "expected an array of numbers, not ", describe(input));
    if (segments != nullptr) expect_same_shapes(input, *segments);
    const std::string fill = padding_number(fill_, input.dtype);
    ArrayBuilder output(input.dtype, Form::kArray, input.shapes, workspace);
    workspace.parallel_for(input.rows, output.bytes(), [&](size_t begin, size_t end) {
      for (size_t row = begin; row < end; ++row) {
        const auto length = static_cast<size_t>(input.shapes[row].back());
        for (size_t first = 0; first < input.shapes.items(row); first += length) {
          char* const line = output.row(row) + first * fill.size();
          const char* rest = input.row(row) + (first + 1) * fill.size();
          copy_bytes(copy_bytes(line, {rest, (length - 1) * fill.size()}), fill);
          if (segments == nullptr) continue;
          visit_size(item_size(segments->dtype), [&]<class Id>(Id) {
            fill_segment_ends<Id>(segments->row(row) + first * sizeof(Id), length, line, fill);
          });
        }
      }
    });
    return output.finish();
  }

  const Fields fields_;
  const Json fill_;
  const std::vector<std::string> segment_keys_;  // One or none.
};

// field, fill, segment_ids (a list of one key, or null).
const Registration kShiftLeft("ShiftLeft", construct<ShiftLeft>);

}  // namespace
}  // namespace headrace::ops
