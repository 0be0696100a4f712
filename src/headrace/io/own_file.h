#pragma once

#include <cstdint>
#include <string>

#include "headrace/io/descriptor.h"

// The files of caches, which several processes read and write in place.
namespace headrace {

// Only a plain file of this user's, with no other name, is ever written to. Otherwise null, with
// errno set.
DescriptorPtr open_own_file(const std::string& path, bool may_create);

// Whether all the bytes went through.
bool read_at(const Descriptor& file, void* target, size_t size, uint64_t offset);
bool write_at(const Descriptor& file, const void* bytes, size_t size, uint64_t offset);

}  // namespace headrace
