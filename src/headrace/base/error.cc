#include "headrace/base/error.h"

#include <system_error>
#include <utility>

namespace headrace {
namespace {

std::string describe(const std::string& cause, const std::string& path,
                     std::optional<int64_t> record) {
  std::string place = path;
  if (record) place += concat(path.empty() ? "" : ", ", "record ", *record);
  return place.empty() ? cause : concat(place, ": ", cause);
}

}  // namespace

DataError::DataError(std::string cause, std::string path, std::optional<int64_t> record)
    : Error(ErrorKind::kData, describe(cause, path, record)),
      cause_(std::move(cause)),
      path_(std::move(path)),
      record_(record) {}

DataError DataError::located(const std::string& path, std::optional<int64_t> record) const {
  return DataError(cause_, path_.empty() ? path : path_, record_ ? record_ : record);
}

SystemError::SystemError(int code, std::string path)
    : Error(ErrorKind::kSystem, concat(path, ": ", std::generic_category().message(code))),
      code_(code),
      path_(std::move(path)) {}

}  // namespace headrace
