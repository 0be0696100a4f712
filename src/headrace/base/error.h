#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>

#include "headrace/base/text.h"

namespace headrace {

// The category of an error; the Python package raises the built-in type of the same name.
enum class ErrorKind { kValue, kType, kKey, kIndex, kOverflow, kRuntime, kSystem, kData };

class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

// Damaged or unreadable data. Parsers give the cause alone; whoever knows the place adds it.
class DataError : public Error {
 public:
  explicit DataError(std::string cause, std::string path = {},
                     std::optional<int64_t> record = std::nullopt);

  // The same error, with whichever of file and record it did not yet have.
  DataError located(const std::string& path, std::optional<int64_t> record = std::nullopt) const;

  const std::string& cause() const { return cause_; }
  const std::string& path() const { return path_; }
  std::optional<int64_t> record() const { return record_; }

 private:
  std::string cause_;
  std::string path_;
  std::optional<int64_t> record_;
};

// A failed system call on a file.
class SystemError : public Error {
 public:
  SystemError(int code, std::string path);
  int code() const { return code_; }
  const std::string& path() const { return path_; }

 private:
  int code_;
  std::string path_;
};

// Abandons work in progress, as Ctrl-C does. Unlike an error it belongs to no element, so code that
// turns errors into values must let it through.
class Interruption : public std::exception {};

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorKind kind, const Parts&... parts) {
  throw Error(kind, concat(parts...));
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail_data(const Parts&... parts) {
  throw DataError(concat(parts...));
}

}  // namespace headrace
