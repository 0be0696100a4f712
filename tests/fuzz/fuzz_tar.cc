// The input is a tar archive. Each sample that is indexed must parse, and a plain archive must read
// the same once compressed.

#include <cstdio>

#include "fuzz.h"
#include "gzip.h"
#include "headrace/formats/tar_file.h"
#include "headrace/formats/tar_members.h"

namespace headrace {
namespace {

// No change to a header would get past its checksum, so a field that starts with '=' is filled in.
std::string with_checksums(std::string archive) {
  constexpr size_t kField = 148;
  for (size_t at = 0; at + tar::kBlock <= archive.size(); at += tar::kBlock) {
    if (archive[at + kField] != '=') continue;
    archive.replace(at + kField, 8, 8, ' ');
    unsigned sum = 0;
    for (const char byte : archive.substr(at, tar::kBlock)) sum += static_cast<uint8_t>(byte);
    std::snprintf(&archive[at + kField], 8, "%06o", sum);
  }
  return archive;
}

void parse(std::string_view record) {
  Workspace workspace;
  ArrayBuilder column(DType::kBytes, Form::kScalar, RowShapes(1, {}), workspace);
  *column.row_as<std::string_view>(0) = record;
  try {
    const ColumnPtr sample = parse_tar_samples(column.finish(), workspace);
    require(is_utf8(expect_array(*expect_dict(*sample).at("__key__")).strings(0)[0]));
    require(payload_bytes(*sample) <= 4 * record.size());
  } catch (const DataError& error) {
    require(error.cause().find("two files") != std::string::npos);
  }
}

}  // namespace

void fuzz(std::string_view input) {
  setenv("HEADRACE_MAX_CACHE_BYTES", "1M", 0);
  std::string archive = with_checksums(std::string(input));
  const bool is_plain = tar::starts_with_header(archive);
  // The end marker would take up much of a short input.
  if (is_plain) archive.append(2 * tar::kBlock, '\0');
  const Strings samples = read_alone_and_together(TarFile(memory_file(archive)));
  for (const std::string& sample : samples) parse(sample);

  if (is_plain) require(read_records(TarFile(memory_file(gzipped(archive)))) == samples);
}

}  // namespace headrace
