// The first byte chooses a syntax, and the rest is a table. The scan must not depend on where its
// pieces meet, a row must parse alone as among others, and every value must fit its inferred type.

#include "fuzz.h"
#include "headrace/formats/csv_file.h"
#include "headrace/formats/csv_parser.h"

namespace headrace {
namespace {

std::vector<size_t> row_ends(std::string_view text, size_t cut, const CsvSyntax& syntax) {
  std::vector<size_t> ends;
  Quoting quoting = Quoting::kOpens;
  for (const std::string_view piece : {text.substr(0, cut), text.substr(cut)}) {
    SpeculativeRows scans;
    scans.scan(piece, syntax);
    const PieceRows& rows = scans.given(quoting);
    for (const PieceRows::End end : rows.ends)
      ends.push_back(piece.data() - text.data() + end.offset);
    quoting = piece.empty() ? quoting : rows.after;
  }
  return ends;
}

ColumnPtr parse_rows(const CsvParser& parser, const CsvLayout& layout,
                     std::span<const std::string_view> rows) {
  Workspace workspace;
  return parser.parse(rows, std::vector(rows.size(), &layout), layout.places, workspace);
}

}  // namespace

void fuzz(std::string_view input) {
  if (input.size() < 2) return;
  const auto choices = static_cast<uint8_t>(input[0]);
  input.remove_prefix(1);
  const bool is_german = (choices & 1) != 0;
  const CsvSyntax syntax{is_german ? ';' : ',',
                         (choices & 8) != 0 ? std::nullopt : std::optional('"'),
                         (choices & 2) != 0 ? '\r' : '\n', (choices & 4) != 0};
  const size_t width = 1 + (choices >> 4 & 3);
  CsvLayout layout{{syntax, width, (choices & 64) != 0 ? 1 : width}, is_german ? ',' : '.', {}, {}};
  std::vector<CsvField> fields;
  for (size_t place = 0; place < width; ++place) {
    layout.places.push_back(place);
    fields.push_back({concat(place, " ")});  // Padded, so that no row is taken for a header.
  }

  const size_t cut = static_cast<uint8_t>(input.back()) % input.size();
  require(row_ends(input, cut, syntax) == row_ends(input, 0, syntax));

  const LineCache cache = LineCache({}, true).with(syntax);
  const Strings stored = read_alone_and_together(CsvFile(memory_file(input), syntax, 0, cache));
  std::vector<std::string_view> rows(stored.begin(), stored.end());
  const CsvParser as_text(fields, MissingMarks());
  std::vector<TypeEvidence> evidence(width);
  as_text.observe(rows, layout, evidence, [](size_t, size_t, std::string_view) {});
  for (size_t place = 0; place < width; ++place) fields[place].dtype = evidence[place].dtype();
  const CsvParser parser(fields, MissingMarks());

  std::erase_if(rows, [&](const std::string_view& row) {
    return error_of(ErrorKind::kData, [&] {
             parse_rows(as_text, layout, {&row, 1});
           }) != error_of(ErrorKind::kData, [] {});
  });
  if (rows.empty()) return;
  try {
    const ColumnPtr together = parse_rows(parser, layout, rows);
    for (size_t row = 0; row < rows.size(); ++row)
      require(show(*parse_rows(parser, layout, {&rows[row], 1}), 0) == show(*together, row));
  } catch (const DataError&) {
    require(false);
  }
}

}  // namespace headrace
