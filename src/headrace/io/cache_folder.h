#pragma once

#include <string>

namespace headrace {

// The folder `name` within HEADRACE_CACHE_DIR, else within the user's cache; made if it is missing.
// Empty if there is no such place. It may be read-only.
std::string cache_folder(const std::string& name);

}  // namespace headrace
