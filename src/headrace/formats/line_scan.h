#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace headrace {

struct CsvSyntax {
  char delimiter = ',';
  std::optional<char> quote = '"';  // It opens a quotation only at the start of a cell.
  char line_end = '\n';
  bool skips_spaces = false;  // Those at the start of a cell.

  bool operator==(const CsvSyntax&) const = default;
};

// What a quote would do at some place in a text.
enum class Quoting : uint8_t { kOpens, kIsText, kCloses };

// The rows that end in one piece of text. A row is a line, but goes on while a quotation is open.
struct PieceRows {
  struct End {
    uint32_t offset : 31;   // Just after the row.
    uint32_t is_blank : 1;  // As far as it lies in this piece.
  };

  // Line ends within quotes.
  struct Inner {
    uint32_t row;  // An index into `ends`, or one past them.
    uint32_t count;
  };

  void scan(std::string_view piece, const CsvSyntax& syntax, Quoting before);

  std::vector<End> ends;
  std::vector<Inner> inner;
  size_t size = 0;
  bool rest_is_blank = true;
  Quoting after = Quoting::kOpens;
};

// A piece scanned for each way that the text before it may end, so that it need not wait for that.
class SpeculativeRows {
 public:
  void scan(std::string_view piece, const CsvSyntax& syntax);
  const PieceRows& given(Quoting before) const;

 private:
  PieceRows outside_;
  PieceRows inside_;
  PieceRows at_cell_start_;
  bool start_matters_ = false;
};

}  // namespace headrace
