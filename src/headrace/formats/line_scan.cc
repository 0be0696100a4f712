#include "headrace/formats/line_scan.h"

#include <algorithm>

namespace headrace {
namespace {

bool is_blank(std::string_view text, char delimiter) {
  return std::ranges::all_of(text, [delimiter](char at) {
    return (at == ' ' || at == '\t' || at == '\r') && at != delimiter;
  });
}

// The state after `text`, which has no quote and begins outside a quotation.
Quoting after_unquoted(std::string_view text, const CsvSyntax& syntax, Quoting before) {
  while (syntax.skips_spaces && text.ends_with(' ')) text.remove_suffix(1);
  if (text.empty()) return before;
  return text.back() == syntax.delimiter || text.back() == syntax.line_end ? Quoting::kOpens
                                                                           : Quoting::kIsText;
}

}  // namespace

void PieceRows::scan(std::string_view piece, const CsvSyntax& syntax, Quoting before) {
  ends.clear();
  inner.clear();
  size = piece.size();
  after = before;
  size_t row_begin = 0;
  size_t line_end = piece.find(syntax.line_end);
  for (size_t at = 0; at < size;) {
    const size_t quote = syntax.quote ? std::min(piece.find(*syntax.quote, at), size) : size;
    const bool is_inside = after == Quoting::kCloses;
    for (; line_end < quote; line_end = piece.find(syntax.line_end, line_end + 1)) {
      if (is_inside) {
        if (inner.empty() || inner.back().row != ends.size())
          inner.push_back({static_cast<uint32_t>(ends.size()), 0});
        ++inner.back().count;
      } else {
        const std::string_view row = piece.substr(row_begin, line_end - row_begin);
        row_begin = line_end + 1;
        ends.push_back({static_cast<uint32_t>(row_begin), is_blank(row, syntax.delimiter)});
      }
    }
    if (!is_inside) after = after_unquoted(piece.substr(at, quote - at), syntax, after);
    // A doubled quote closes the quotation and opens it again.
    if (quote < size && after != Quoting::kIsText)
      after = is_inside ? Quoting::kOpens : Quoting::kCloses;
    at = quote + 1;
  }
  rest_is_blank = is_blank(piece.substr(row_begin), syntax.delimiter);
}

void SpeculativeRows::scan(std::string_view piece, const CsvSyntax& syntax) {
  CsvSyntax needed = syntax;
  if (syntax.quote && piece.find(*syntax.quote) == std::string_view::npos) needed.quote.reset();
  outside_.scan(piece, needed, Quoting::kIsText);
  if (!syntax.quote) return;
  if (needed.quote) {
    inside_.scan(piece, syntax, Quoting::kCloses);
  } else {
    const auto line_ends = static_cast<uint32_t>(outside_.ends.size());
    inside_ = {{}, {{0, line_ends}}, piece.size(), false, Quoting::kCloses};
  }
  start_matters_ = piece.starts_with(*syntax.quote) || piece.starts_with(' ');
  if (start_matters_) at_cell_start_.scan(piece, syntax, Quoting::kOpens);
}

const PieceRows& SpeculativeRows::given(Quoting before) const {
  if (before == Quoting::kCloses) return inside_;
  return before == Quoting::kOpens && start_matters_ ? at_cell_start_ : outside_;
}

}  // namespace headrace
