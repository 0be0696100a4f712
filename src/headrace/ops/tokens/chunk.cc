#include "headrace/ops/tokens/chunk.h"

#include "headrace/data/gather.h"

namespace headrace::ops {
namespace {

// A row whose fields are not mixed, unless they only pass through.
struct Document {
  ColumnPtr column;
  size_t row;
  size_t pieces;
};

// Gathers some of the pieces of many documents, without copying their values.
class Cutter {
 public:
  explicit Cutter(const Chunking& chunking) : chunking_(chunking), fields_(chunking.fields) {}

  // Throws if the row cannot be cut.
  Document measure(const ColumnPtr& column, size_t row) const {
    if (column->rows > 1 && is_mixed(*column)) return measure(slice(column, row, 1), 0);
    const size_t tokens = tokens_in(*column, row, 0);
    for (size_t i = 1; i < fields_.from.size(); ++i) {
      if (const size_t other = tokens_in(*column, row, i); other != tokens) {
        fail(ErrorKind::kValue, "fields that are cut alike must have one length, but ",
             quote(fields_.from[0]), " has ", tokens, " and ", quote(fields_.from[i]), " has ",
             other);
      }
    }
    return {column, row, (tokens + chunking_.length - 1) / chunking_.length};
  }

  void add(const Document& document, size_t first, size_t count) {
    if (count == 0) return;
    if (document.column != column_) flush();
    column_ = document.column;
    for (size_t piece = first; piece < first + count; ++piece)
      pieces_.push_back({document.row, piece * chunking_.length});
  }

  ColumnPtr finish() {
    flush();
    return made_.empty() ? nullptr : gather(made_);
  }

 private:
  struct Piece {
    size_t row;
    size_t offset;
  };

  bool is_mixed(const Column& column) const {
    const auto* dict = column.as<DictColumn>();
    if (dict == nullptr) return column.kind == Column::Kind::kMixed;
    return std::ranges::any_of(fields_.from, [&](const std::string& key) {
      const Column::Kind kind = dict->at(key)->kind;
      return kind == Column::Kind::kMixed || kind == Column::Kind::kOptional;
    });
  }

  size_t tokens_in(const Column& column, size_t row, size_t field) const {
    const bool is_whole = fields_.from.empty();
    const Column& values = is_whole ? column : *expect_dict(column).at(fields_.from[field]);
    const auto* array = values.as<ArrayColumn>();
    if (array == nullptr || array->shapes.rank() == 0) {
      fail(ErrorKind::kType, is_whole ? "" : concat("field ", quote(fields_.from[field]), ": "),
           "expected an array to cut, not ", describe(values));
    }
    return array->shapes[row][0];
  }

  ColumnPtr cut(const ColumnPtr& values) const {
    const ArrayColumn& input = *values->as<ArrayColumn>();
    RowShapes shapes;
    Shape shape;
    std::vector<const char*> starts;
    starts.reserve(pieces_.size());
    for (const auto& [row, offset] : pieces_) {
      const ShapeView whole = input.shapes[row];
      shape.assign(whole.begin(), whole.end());
      shape[0] = static_cast<int64_t>(std::min(chunking_.length, whole[0] - offset));
      shapes.append(shape);
      const size_t token_bytes = item_count(whole.subspan(1)) * item_size(input.dtype);
      starts.push_back(input.row(row) + offset * token_bytes);
    }
    const auto views = std::make_shared<ArrayColumn>(input.dtype, input.form, std::move(shapes));
    views->starts = std::move(starts);
    views->owners.push_back(values);
    return views;
  }

  ColumnPtr repeated(const ColumnPtr& values) const {
    std::vector<RowRange> rows;
    rows.reserve(pieces_.size());
    for (const Piece& piece : pieces_) rows.push_back({values, piece.row, 1});
    const ColumnPtr shared = gather(rows);
    return chunking_.unshare ? chunking_.unshare(shared) : shared;
  }

  ColumnPtr cut_elements() const {
    if (fields_.to.empty()) return cut(column_);
    const auto output = std::make_shared<DictColumn>(pieces_.size());
    if (fields_.from.empty()) {
      output->set(fields_.to[0], cut(column_));
      return output;
    }
    const DictColumn& input = *column_->as<DictColumn>();
    for (const auto& [key, values] : input.fields) {
      const bool is_replaced = std::ranges::count(fields_.to, key) > 0;
      output->fields.push_back({key, is_replaced ? nullptr : repeated(values)});
    }
    for (size_t i = 0; i < fields_.from.size(); ++i)
      output->set(fields_.to[i], cut(input.at(fields_.from[i])));
    return output;
  }

  void flush() {
    if (!pieces_.empty()) made_.push_back({cut_elements(), 0, pieces_.size()});
    pieces_.clear();
  }

  const Chunking& chunking_;
  const Fields& fields_;
  ColumnPtr column_;
  std::vector<Piece> pieces_;  // Of `column_`.
  std::vector<RowRange> made_;
};

std::string name_of(const Chunking& chunking) { return chunking.fields.label("Chunk"); }
Venue venue_of(const Chunking& chunking) {
  return chunking.unshare ? Venue::kHost : Venue::kNative;
}

class Chunk final : public FanOutStage {
 public:
  Chunk(Chunking chunking, Position fan_out)
      : FanOutStage(name_of(chunking), venue_of(chunking), fan_out),
        chunking_(std::move(chunking)) {}

  double members() const override { return 1 / static_cast<double>(fan_out()); }

  Block assemble(std::vector<Block> blocks, const Routes& routes,
                 Workspace& /*workspace*/) const override {
    const MeterTimer timer(meter());
    const Block& input = blocks[0];
    const std::vector<Run> runs = runs_of(routes);
    Cutter cutter(chunking_);
    Block output;
    size_t slots = 0;
    for (const Run& run : runs) slots += run.count;
    output.gaps.reserve(slots);
    size_t begin = 0;
    for (const Run& run : runs) {
      const Gap* gap = input.gap_at(run.slot);
      FailurePtr failure = gap != nullptr ? gap->failure : nullptr;
      const size_t filled = gap != nullptr ? 0 : add(input, run, cutter, failure);
      // One bad element is one error, not as many as it has positions.
      if (failure && run.first == 0) output.gaps.push_back({begin, failure});
      const size_t used = failure && run.first == 0 ? 1 : filled;
      for (size_t i = used; i < run.count; ++i) output.gaps.push_back({begin + i, nullptr});
      begin += run.count;
    }
    output.values = cutter.finish();
    return output;
  }

 private:
  // Returns how many of the run's slots have a piece.
  size_t add(const Block& input, const Run& run, Cutter& cutter, FailurePtr& failure) const {
    try {
      const Document document = cutter.measure(input.values, input.row_of(run.slot));
      if (std::cmp_greater(document.pieces, fan_out())) {
        fail(ErrorKind::kValue, "the element has ", document.pieces,
             " chunks, which exceeds the max_fan_out of ", fan_out(),
             "; there is no such limit after to_iter_dataset()");
      }
      const size_t count =
          std::min(run.count, document.pieces - std::min(document.pieces, run.first));
      cutter.add(document, run.first, count);
      return count;
    } catch (const Error&) {
      failure = current_failure(name());
      return 0;
    }
  }

  const Chunking chunking_;
};

Expansion expand(const Chunking& chunking, const Block& block, size_t begin, size_t count) {
  constexpr size_t kEnoughPieces = 4096;
  Cutter cutter(chunking);
  Expansion made;
  for (size_t slot = begin, pieces = 0; slot < begin + count && pieces < kEnoughPieces; ++slot) {
    Document document;
    try {
      if (block.gap_at(slot) != nullptr)
        fail(ErrorKind::kType, "expected an element to cut, not None");
      document = cutter.measure(block.values, block.row_of(slot));
    } catch (const Error&) {
      if (slot == begin) made.failure = current_failure(name_of(chunking));
      break;
    }
    cutter.add(document, 0, document.pieces);
    made.ends.push_back(pieces += document.pieces);
  }
  made.outputs.values = cutter.finish();
  return made;
}

}  // namespace

Chunking::Chunking(const Json& arguments)
    : fields(arguments), length(arguments.at("length").as_int()) {
  if (arguments.at("length").as_int() <= 0) fail(ErrorKind::kValue, "length must be positive");
}

ColumnPtr chunks_of(const Chunking& chunking, const ColumnPtr& input) {
  Cutter cutter(chunking);
  const Document document = cutter.measure(input, 0);
  cutter.add(document, 0, document.pieces);
  return cutter.finish();
}

IndexStagePtr make_chunk(Chunking chunking, Position fan_out) {
  if (fan_out <= 0) fail(ErrorKind::kValue, "max_fan_out must be positive");
  return std::make_shared<Chunk>(std::move(chunking), fan_out);
}

StreamPtr make_chunk_stream(StreamPtr parent, Chunking chunking) {
  const auto meter = std::make_shared<Meter>(name_of(chunking), venue_of(chunking));
  return make_flat_map_stream(
      std::move(parent), meter,
      [meter, chunking = std::move(chunking)](const Block& block, size_t begin, size_t count) {
        const MeterTimer timer(*meter);
        return expand(chunking, block, begin, count);
      });
}

}  // namespace headrace::ops
