#include "headrace/stages/packing/row_writer.h"

#include <algorithm>
#include <numeric>

#include "headrace/base/bytes.h"
#include "headrace/base/host.h"
#include "headrace/data/convert.h"

namespace headrace::packing {
namespace {

bool is_host_scalar(const ArrayColumn& array, DType dtype) {
  return array.form == Form::kHostScalar && array.dtype == dtype;
}

DType packed_dtype(const Format& format, const Value& model) {
  const ArrayColumn& array = *model.array();
  return format.widens_bools && is_host_scalar(array, DType::kBool) ? DType::kInt64 : array.dtype;
}

// NumPy wraps its own integers around, but refuses one of Python's that is out of range.
void expect_in_range(const ArrayColumn& array, size_t row, DType dtype) {
  if (!is_host_scalar(array, DType::kInt64) || !is_integer(dtype)) return;
  const auto number = load<int64_t>(array.row(row));
  visit_numeric(dtype, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) {
      if (!std::in_range<T>(number))
        fail(ErrorKind::kOverflow, number, " is out of bounds for ", dtype_name(dtype));
    }
  });
}

// One item, to fill runs with.
class Filler {
 public:
  Filler(const ColumnPtr& number, DType dtype) : item_(item_size(dtype), '\0') {
    if (!number) return;
    const ArrayColumn& array = expect_array(*number);
    if (array.shapes.items(0) != 1)
      fail(ErrorKind::kValue, "expected a number, not ", describe(array));
    expect_in_range(array, 0, dtype);
    converter(array.dtype, dtype)(array.row(0), item_.data(), 1);
    is_zero_ = item_.find_first_not_of('\0') == std::string::npos;
  }

  void fill(char* begin, const char* end) const {
    const auto bytes = static_cast<size_t>(end - begin);
    if (bytes == 0) return;
    if (is_zero_) {
      std::memset(begin, 0, bytes);
      return;
    }
    copy_bytes(begin, item_);
    for (size_t done = item_.size(); done < bytes; done *= 2)
      std::memcpy(begin + done, begin, std::min(done, bytes - done));
  }

 private:
  std::string item_;
  bool is_zero_ = true;
};

// Calls `write(piece, segment, to)` for each of a feature's pieces, and pads all that lies between.
template <class Write>
void write_pieces(const Format& format, size_t feature, Rows rows, const ArrayBuilder& output,
                  const Filler& padding, Workspace& workspace, const Write& write) {
  constexpr size_t kWorthReleasing = size_t{1} << 20;
  const size_t capacity = format.features[feature].capacity;
  if (capacity == 0) return;
  const size_t token_bytes = output.column().row_bytes(0) / capacity;
  const HostReleased released(output.bytes() >= kWorthReleasing);
  workspace.parallel_for(rows.size(), output.bytes(), [&](size_t begin, size_t end) {
    for (size_t i = begin; i < end; ++i) {
      char* const row = output.row(i);
      char* written = row;
      for (size_t segment = 0; segment < rows[i]->segments(); ++segment) {
        const Piece& piece = rows[i]->pieces[segment * format.features.size() + feature];
        if (piece.count == 0) continue;
        char* const to = row + piece.start * token_bytes;
        padding.fill(written, to);
        write(piece, segment, to);
        written = to + piece.count * token_bytes;
      }
      padding.fill(written, row + capacity * token_bytes);
    }
  });
}

ColumnPtr write_values(const Format& format, size_t index, const Value& model, Rows rows,
                       Workspace& workspace) {
  const Feature& feature = format.features[index];
  const DType dtype = packed_dtype(format, model);
  Shape shape = {static_cast<int64_t>(feature.capacity)};
  shape.insert(shape.end(), model.token_shape().begin(), model.token_shape().end());
  const bool is_text = is_string(dtype) && model.array()->form != Form::kArray;
  ArrayBuilder output(dtype, is_text ? Form::kTextArray : Form::kArray,
                      RowShapes(rows.size(), std::move(shape)), workspace);
  const size_t token_items = item_count(model.token_shape());
  const Filler first_token(feature.first_token, dtype);
  const auto write = [&](const Piece& piece, size_t /*segment*/, char* to) {
    const ArrayColumn& array = *piece.value.array();
    const size_t size = item_size(array.dtype);
    const char* from = array.row(piece.value.row) + piece.offset * token_items * size;
    if (array.dtype == dtype) {
      copy_bytes(to, {from, piece.count * token_items * size});
    } else {
      converter(array.dtype, dtype)(from, to, piece.count * token_items);
    }
    if (feature.first_token) first_token.fill(to, to + token_items * item_size(dtype));
  };
  write_pieces(format, index, rows, output, Filler(feature.padding, dtype), workspace, write);
  if (is_string(dtype)) {
    Owners& owners = output.column().owners;
    for (const Row* row : rows) owners.insert(owners.end(), row->owners.begin(), row->owners.end());
  }
  return output.finish();
}

ColumnPtr write_numbering(const Format& format, const Output& field, Rows rows,
                          Workspace& workspace) {
  const auto capacity = static_cast<int64_t>(format.features[field.feature].capacity);
  ArrayBuilder output(DType::kInt32, Form::kArray, RowShapes(rows.size(), {capacity}), workspace);
  const auto write = [&](const Piece& piece, size_t segment, char* to) {
    auto* numbers = reinterpret_cast<int32_t*>(to);
    if (field.part == Output::Part::kPositions) {
      std::iota(numbers, numbers + piece.count, 0);
    } else {
      std::fill_n(numbers, piece.count, static_cast<int32_t>(segment + 1));
    }
  };
  write_pieces(format, field.feature, rows, output, Filler(nullptr, DType::kInt32), workspace,
               write);
  return output.finish();
}

bool is_convertible(const Value& value, DType dtype) {
  const ArrayColumn* array = value.array();
  return array != nullptr &&
         (array->dtype == dtype || (!is_string(array->dtype) && !is_string(dtype)));
}

// A packer cuts nothing off, but the first token of a piece may be overwritten.
void tally_rows(const Format& format, Rows rows, Meter& meter) {
  const size_t width = format.features.size();
  for (size_t i = 0; i < width; ++i) {
    const Feature& feature = format.features[i];
    if (feature.is_meta) continue;
    size_t tokens = 0;
    size_t overwritten = 0;
    for (const Row* row : rows) {
      for (size_t at = i; at < row->pieces.size(); at += width) {
        const Piece& piece = row->pieces[at];
        tokens += piece.count;
        overwritten += feature.first_token && piece.offset > 0 && piece.count > 0 ? 1 : 0;
      }
    }
    meter.tally("tokens", feature.key, tokens);
    meter.tally("padding", feature.key, rows.size() * feature.capacity - tokens);
    meter.tally("truncated", feature.key, overwritten);
  }
}

}  // namespace

void expect_compatible(const Format& format, const Row& model, std::span<const Value> values) {
  for (size_t i = 0; i < values.size(); ++i) {
    const Feature& feature = format.features[i];
    if (feature.is_listed) continue;
    const Value& first = model.pieces[i].value;
    if (!std::ranges::equal(values[i].token_shape(), first.token_shape())) {
      fail(ErrorKind::kValue, "the feature ", quote(feature.key), " has the shape ",
           describe_shape(values[i].shape()), ", which cannot be packed with ",
           describe_shape(first.shape()), ": only the first dimension may differ");
    }
    if (format.host_writes(i, first)) continue;
    const DType dtype = packed_dtype(format, first);
    if (!is_convertible(values[i], dtype)) {
      fail(ErrorKind::kValue, "the feature ", quote(feature.key), " is ",
           describe(*values[i].column), ", which cannot be packed with ", dtype_name(dtype));
    }
    expect_in_range(*values[i].array(), values[i].row, dtype);
  }
}

bool are_alike(const Format& format, const Row& one, const Row& other) {
  for (size_t i = 0; i < format.features.size(); ++i) {
    const Value& left = one.pieces[i].value;
    const Value& right = other.pieces[i].value;
    if (format.host_writes(i, left) || format.host_writes(i, right) ||
        left.array()->dtype != right.array()->dtype || left.array()->form != right.array()->form ||
        !std::ranges::equal(left.token_shape(), right.token_shape())) {
      return false;
    }
  }
  return true;
}

ColumnPtr write_output(const Format& format, const Output& output, const Row& model, Rows rows,
                       Workspace& workspace) {
  if (output.part != Output::Part::kValues) return write_numbering(format, output, rows, workspace);
  const Value& first = model.pieces[output.feature].value;
  return format.host_writes(output.feature, first)
             ? format.host->write(output.feature, first, rows)
             : write_values(format, output.feature, first, rows, workspace);
}

Block write_rows(const Format& format, const Row& model, Rows rows, Meter& meter,
                 const std::shared_ptr<ThreadShare>& threads) {
  const MeterTimer timer(meter);
  Workspace workspace(threads);
  const auto dicts = std::make_shared<DictColumn>(rows.size());
  try {
    for (const Output& output : format.outputs)
      dicts->fields.push_back({output.key, write_output(format, output, model, rows, workspace)});
  } catch (const std::exception&) {
    return fail_rows(rows, meter.name);
  }
  meter.add_help(workspace.helper_cpu_time());
  meter.count(rows.size(), payload_bytes(*dicts), 0);
  tally_rows(format, rows, meter);
  return {dicts, {}};
}

Block fail_rows(Rows rows, const std::string& stage) {
  Block block;
  for (const Row* row : rows) {
    FailurePtr failure = current_failure(stage);
    failure->origin = [place = row->first] { return place.origin(); };
    block.gaps.push_back({block.gaps.size(), std::move(failure)});
  }
  return block;
}

}  // namespace headrace::packing
