#pragma once

#include "headrace/formats/csv_parser.h"
#include "headrace/plan/stage.h"
#include "headrace/stages/record_set.h"

namespace headrace {

struct CsvFileLayout {
  CsvLayout rows;
  int64_t first_line = 0;  // Of the rows, counted from 0.
};

struct InferredType {
  DType dtype = DType::kStr;
  // If one cell has made it text: that cell, and its file and line.
  std::string cell;
  std::string place;
};

// The rows of several CSV files, numbered through. Safe for any number of threads.
class CsvTable {
 public:
  // `layouts` has an entry for each shard. `encoding` is as in decode_text().
  CsvTable(std::vector<Shard> shards, const std::vector<CsvFileLayout>& layouts,
           const std::string& encoding);

  const RecordSet& records() const { return records_; }

  // Reads the rows into dicts of the `wanted` fields, as in RecordSet and CsvParser.
  ColumnPtr read(PositionSpan positions, const CsvParser& parser, std::span<const size_t> wanted,
                 Workspace& workspace) const;

  // The type of each field. It is judged by all the rows of small files, and by rows from all over
  // large ones, and depends neither on the shards' order nor on which of their rows are taken.
  std::vector<InferredType> infer_types(const CsvParser& parser) const;

 private:
  RecordSet records_;
  std::vector<CsvLayout> layouts_;  // Distinct.
  std::vector<size_t> layout_of_shard_;
};

SourcePtr make_csv_source(std::shared_ptr<const CsvTable> table,
                          std::shared_ptr<const CsvParser> parser, std::string name);

// The indices of all the fields.
std::vector<size_t> every_field(const CsvParser& parser);

}  // namespace headrace
