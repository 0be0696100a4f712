#include "headrace/io/cache_folder.h"

#include <cstdlib>
#include <filesystem>

namespace headrace {
namespace {

std::filesystem::path under(const char* variable, const char* relative) {
  const char* base = std::getenv(variable);
  if (base == nullptr || *base == '\0') return {};
  return std::filesystem::path(base) / relative;
}

}  // namespace

std::string cache_folder(const std::string& name) {
  std::filesystem::path root = under("HEADRACE_CACHE_DIR", "");
  if (root.empty()) root = under("XDG_CACHE_HOME", "headrace");
  if (root.empty()) root = under("HOME", ".cache/headrace");
  if (root.empty()) return {};
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::absolute(root / name, error);
  std::filesystem::create_directories(folder, error);
  return error ? "" : folder;
}

}  // namespace headrace
