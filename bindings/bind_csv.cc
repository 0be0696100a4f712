#include <numeric>

#include "bindings/objects.h"
#include "bindings/shards.h"
#include "headrace/base/host.h"
#include "headrace/formats/text_stream.h"
#include "headrace/io/storage.h"
#include "headrace/plan/node.h"
#include "headrace/stages/csv_table.h"

namespace headrace::python {
namespace {

struct CsvRows {
  std::shared_ptr<const CsvTable> table;
  std::shared_ptr<const CsvParser> parser;
  std::vector<InferredType> types;

  ColumnPtr read(PositionSpan positions, Workspace& workspace) const {
    return table->read(positions, *parser, every_field(*parser), workspace);
  }
};

// The name, the dtype if it is known, and whether that is inferred.
using CsvFieldRow = std::tuple<std::string, std::optional<std::string>, bool>;

CsvFileLayout csv_layout(char delimiter, std::optional<char> quote, char line_end,
                         bool skips_spaces, size_t width, size_t fewest_cells, char decimal_mark,
                         std::vector<size_t> places, std::vector<size_t> unnamed,
                         int64_t first_line) {
  const CsvRowShape shape{{delimiter, quote, line_end, skips_spaces}, width, fewest_cells};
  return {{shape, decimal_mark, std::move(places), std::move(unnamed)}, first_line};
}

CsvRows open_csv(const std::vector<ShardRow>& shards, const Versions& versions,
                 const std::vector<CsvFileLayout>& layouts, const std::string& encoding,
                 const std::vector<CsvFieldRow>& field_rows,
                 std::optional<std::vector<std::string>> marks) {
  const auto table = std::make_shared<CsvTable>(shards_from(shards, versions), layouts, encoding);
  const MissingMarks missing(std::move(marks));
  std::vector<CsvField> fields;
  fields.reserve(field_rows.size());
  for (const auto& [name, dtype, is_inferred] : field_rows)
    fields.push_back({name, parse_dtype(dtype.value_or("str")), !dtype});
  const std::vector<InferredType> types = table->infer_types(CsvParser(fields, missing));
  for (size_t i = 0; i < fields.size(); ++i)
    fields[i] = {fields[i].name, types[i].dtype, std::get<bool>(field_rows[i])};
  return {table, std::make_shared<CsvParser>(std::move(fields), missing), types};
}

// The first `size` bytes of a file's text, or those before any damage, and whether that is all.
nb::tuple start_of_text(const nb::bytes& name, const nb::bytes& location,
                        const std::string& encoding, size_t size) {
  const FilePath path = path_of(name, location);
  std::string text;
  bool is_whole = false;
  try {
    const HostReleased released;
    decode_text(*open_file(path), Limits(), encoding, [&](std::string_view piece) {
      text += piece.substr(0, size - text.size());
      return text.size() < size;
    });
    is_whole = text.size() < size;
  } catch (const DataError& error) {
    if (text.empty()) throw error.located(path.name);
  }
  return nb::make_tuple(make_bytes(text), is_whole);
}

void bind_csv(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<CsvFileLayout>(module, "CsvLayout");  // NOLINT(bugprone-unused-raii)
  module.def("csv_layout", csv_layout, "delimiter"_a, "quote"_a.none(), "line_end"_a,
             "skips_spaces"_a, "width"_a, "fewest_cells"_a, "decimal_mark"_a, "places"_a,
             "unnamed"_a, "first_line"_a);
  module.def("open_csv", open_csv, "shards"_a, "versions"_a, "layouts"_a, "encoding"_a, "fields"_a,
             "missing"_a.none());
  module.def("start_of_text", start_of_text);
  nb::class_<CsvRows>(module, "CsvRows")
      .def("__len__", [](const CsvRows& self) { return self.table->records().size(); })
      .def("counts", [](const CsvRows& self) { return counts_of(self.table->records()); })
      .def("versions", [](const CsvRows& self) { return versions_of(self.table->records()); })
      .def("types",
           [](const CsvRows& self) {
             nb::list types;
             for (const auto& [dtype, cell, place] : self.types) {
               types.append(nb::make_tuple(std::string(dtype_name(dtype)), make_message(cell),
                                           make_message(place)));
             }
             return types;
           })
      .def("read", [](const CsvRows& self, const Positions& positions) {
        return list_of_rows(positions, [&](PositionSpan some, Workspace& workspace) {
          return self.read(some, workspace);
        });
      });
  // Overloads, so that tables are lowered and verified as files of records are.
  module.def("record_source", [](const CsvRows& rows, std::string name) {
    return handle_of(source_node(make_csv_source(rows.table, rows.parser, std::move(name))));
  });
  module.def("check_records", [](const CsvRows& rows, int64_t begin, int64_t end) {
    Positions positions(end - begin);
    std::iota(positions.begin(), positions.end(), begin);
    const StopScope shield(nullptr);
    Workspace workspace;
    rows.read(positions, workspace);
  });
}

const Area kCsvArea(bind_csv);

}  // namespace
}  // namespace headrace::python
