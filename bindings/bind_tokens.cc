
#include "bindings/errors.h"
#include "bindings/flat_map.h"
#include "bindings/handles.h"
#include "bindings/import.h"
#include "bindings/json.h"
#include "bindings/library_threads.h"
#include "bindings/objects.h"
#include "headrace/base/host.h"
#include "headrace/data/convert.h"
#include "headrace/data/gather.h"
#include "headrace/ops/tokens/chunk.h"
#include "headrace/plan/bulk.h"
#include "headrace/plan/node.h"
#include "headrace/stages/element_stream.h"

namespace headrace::python {
namespace {

using Texts = std::span<const std::string_view>;

std::optional<int64_t> optional_integer(const Json& value) {
  return value.is_null() ? std::nullopt : std::optional(value.as_int());
}

// Native to the engine: only the call of the library needs the GIL, and that releases it.
class Tokenize final : public ElementStage, public WorksInBulk {
 public:
  // `encode` takes a list of texts, and returns a list of arrays.
  Tokenize(const Json& arguments, nb::handle encode)
      : ElementStage(ops::Fields(arguments).label("Tokenize")),
        fields_(arguments),
        encode_(share(encode)),
        takes_bytes_(arguments.at("takes_bytes").as_bool()),
        bos_(optional_integer(arguments.at("bos"))),
        eos_(optional_integer(arguments.at("eos"))),
        max_length_(optional_integer(arguments.at("max_length"))) {
    meter().detail = arguments.at("detail").as_string();
  }

  Block apply(const ColumnPtr& input, PositionSpan /*positions*/,
              Workspace& workspace) const override {
    std::vector<size_t> truncated;
    const auto transform = [&](const ColumnPtr& values) {
      const std::vector<RowRange> ids = encode_all(texts_of(*values->as<ArrayColumn>()), workspace);
      return framed(ids, truncated.emplace_back(), workspace);
    };
    const ColumnPtr output = fields_.apply(input, workspace, transform);
    for (size_t i = 0; max_length_ && i < truncated.size(); ++i) {
      const std::string key = fields_.to.empty() ? "" : fields_.to[i];
      const Column& ids = fields_.to.empty() ? *output : *expect_dict(*output).at(key);
      meter().tally("tokens", key, expect_array(ids).shapes.total_items());
      meter().tally("truncated", key, truncated[i]);
    }
    return {output, {}};
  }

  ElementStagePtr narrowed(NeededFields& needed) const override {
    fields_.narrow(needed);
    return nullptr;
  }

 private:
  static std::vector<std::string_view> texts_of(const ArrayColumn& input) {
    std::vector<std::string_view> texts(input.rows);
    for (size_t row = 0; row < input.rows; ++row) {
      if (!is_string(input.dtype) || input.shapes.items(row) != 1)
        fail(ErrorKind::kType, "expected one text, not ", describe(input));
      texts[row] = input.strings(row)[0];
      if (input.dtype == DType::kBytes && !is_utf8(texts[row]))
        fail_data("the text is not valid UTF-8");
    }
    return texts;
  }

  // The engine's threads have blocks of their own to work on. Any other thread asks them to help.
  std::vector<RowRange> encode_all(Texts texts, Workspace& workspace) const {
    constexpr size_t kCopiesPerByte = 32;  // What it costs beside copying, at the least.
    size_t bytes = 0;
    for (const std::string_view text : texts) bytes += text.size();
    std::vector<RowRange> ids(texts.size());
    const size_t weight = is_engine_thread() ? 0 : bytes * kCopiesPerByte;
    workspace.parallel_for(texts.size(), weight, [&](size_t begin, size_t end) {
      const Nanoseconds cpu_start = thread_cpu_time();
      Nanoseconds time = 0;
      ColumnPtr made;
      with_gil([&] {
        const Nanoseconds start = wall_time();
        made = encode(texts.subspan(begin, end - begin));
        time = wall_time() - start;
      });
      // The work is on other threads, some of them the library's own, whose clocks are unknown.
      meter().cpu_time += std::max<Nanoseconds>(0, time - (thread_cpu_time() - cpu_start));
      const auto* mixed = made->as<MixedColumn>();
      for (size_t i = 0; i < end - begin; ++i)
        ids[begin + i] = mixed != nullptr ? mixed->entries[i] : RowRange{made, i, 1};
    });
    return ids;
  }

  ColumnPtr encode(Texts texts) const {
    const nb::object list = checked(PyList_New(0));
    for (const std::string_view text : texts)
      checked(PyList_Append(list.ptr(), (takes_bytes_ ? make_bytes : make_message)(text).ptr()));
    nb::object made;
    try {
      made = call(encode_.get(), {list.ptr()});
    } catch (const PythonError& error) {
      // That is no fault of the text's, for skip_errors to drop.
      if (PyErr_GivenExceptionMatches(error.exception_object().ptr(), PyExc_MemoryError) != 0)
        throw std::bad_alloc();
      throw;
    }
    if (!PyList_Check(made.ptr()) || items_of(made).size() != texts.size())
      fail(ErrorKind::kRuntime, "the tokenizer did not return one array for each text");
    ObjectBuilder arrays(texts.size());
    for (PyObject* array : items_of(made)) arrays.add_value(nb::borrow(array));
    return import_values(arrays.finish().values);
  }

  // The ids as int32, between their marks and within the limit.
  ColumnPtr framed(std::span<const RowRange> ids, size_t& truncated, Workspace& workspace) const {
    const size_t before = bos_ ? 1 : 0;
    const auto count_of = [](const RowRange& row) {
      return expect_array(*row.column).shapes.items(row.begin);
    };
    RowShapes shapes;
    for (const RowRange& row : ids) {
      const auto whole = static_cast<int64_t>(before + count_of(row) + (eos_ ? 1 : 0));
      const int64_t kept = std::min(whole, max_length_.value_or(whole));
      shapes.append({&kept, 1});
      truncated += whole - kept;
    }
    ArrayBuilder output(DType::kInt32, Form::kArray, std::move(shapes), workspace);
    for (size_t row = 0; row < ids.size(); ++row) {
      const ArrayColumn& from = expect_array(*ids[row].column);
      const size_t length = output.column().shapes.items(row);
      const size_t count = std::min(count_of(ids[row]), length - before);
      auto* to = output.row_as<int32_t>(row);
      if (bos_) to[0] = static_cast<int32_t>(*bos_);
      converter(from.dtype, DType::kInt32)(from.row(ids[row].begin),
                                           reinterpret_cast<char*>(to + before), count);
      if (eos_ && before + count < length) to[length - 1] = static_cast<int32_t>(*eos_);
    }
    return output.finish();
  }

  const ops::Fields fields_;
  const Reference encode_;
  const bool takes_bytes_;
  const std::optional<int64_t> bos_;
  const std::optional<int64_t> eos_;
  const std::optional<int64_t> max_length_;  // Positive.
};

bool holds_objects(const Column& column) {
  if (const auto* array = column.as<ArrayColumn>())
    return array->original && array->shapes.rank() > 0;
  const auto* dict = column.as<DictColumn>();
  return dict == nullptr || std::ranges::any_of(dict->fields, [](const DictColumn::Field& field) {
           return holds_objects(*field.values);
         });
}

ColumnPtr unshared_rows(const ColumnPtr& column) {
  if (!holds_objects(*column)) return column;
  ObjectBuilder rows(column->rows);
  for (size_t row = 0; row < column->rows; ++row)
    rows.add_value(unshared(export_row(*column, row)));
  return rows.finish().values;
}

ops::Chunking chunking_of(nb::handle arguments, Venue input) {
  ops::Chunking chunking(to_json(arguments));
  if (input != Venue::kNative) chunking.unshare = unshared_rows;
  return chunking;
}

std::set<std::string> keys_of(const ops::Chunking& chunking) {
  return {chunking.fields.from.begin(), chunking.fields.from.end()};
}

nb::object chunks_of(nb::handle arguments, nb::handle element) {
  const DropsDiscarded drops;
  const ops::Chunking chunking = chunking_of(arguments, Venue::kHost);

  ObjectBuilder input(1);
  input.add_value(nb::borrow(element));
  const Block pieces{
      ops::chunks_of(chunking, import_elements(input.finish().values, keys_of(chunking))), {}};
  return export_slots(pieces, 0, pieces.size());
}

void bind_tokens(nb::module_& module) {
  using namespace nb::literals;
  module.def("tokenize", [](nb::handle arguments, nb::handle encode) {
    return handle_of<ElementStagePtr>(std::make_shared<Tokenize>(to_json(arguments), encode));
  });
  module.def("check_chunking", [](nb::handle arguments) { chunking_of(arguments, Venue::kHost); });
  module.def("chunks_of", chunks_of, "arguments"_a, "element"_a.none());
  module.def("chunk", [](const Handle<NodePtr>& parent, nb::handle arguments, Position fan_out) {
    const NodePtr& node = parent.pointer;
    const ops::Chunking chunking = chunking_of(arguments, node->venue);

    return handle_of(index_node(ops::make_chunk(chunking, fan_out), {node}));
  });
  module.def("chunk_stream", [](Handle<StreamPtr>& parent, nb::handle arguments) {
    StreamPtr stream = std::move(parent.pointer);
    const ops::Chunking chunking = chunking_of(arguments, stream->venue());
    if (chunking.unshare)
      stream = make_element_stream(std::move(stream), make_importer(keys_of(chunking)));
    return handle_of(ops::make_chunk_stream(std::move(stream), chunking));
  });
}

const Area kTokensArea(bind_tokens);

}  // namespace
}  // namespace headrace::python
