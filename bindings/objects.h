#pragma once

#include <span>

#include "bindings/python.h"
#include "headrace/data/block.h"

namespace headrace::python {

using Objects = std::span<PyObject* const>;

inline Objects objects_of(const ForeignColumn& column) {
  return {reinterpret_cast<PyObject* const*>(column.objects.data()), column.objects.size()};
}

// About the memory that an element keeps alive.
size_t estimate_bytes(nb::handle object);

// Collects Python objects into a block.
class ObjectBuilder {
 public:
  explicit ObjectBuilder(size_t expected);

  // None is a value like any other.
  void add_value(nb::object object);

  // None is a hole.
  void add_element(nb::object object) {
    object.is_none() ? add_gap(nullptr) : add_value(std::move(object));
  }

  void add_gap(FailurePtr failure) { gaps_.push_back({size(), std::move(failure)}); }
  size_t size() const { return column_->rows + gaps_.size(); }
  Block finish();

 private:
  std::shared_ptr<ForeignColumn> column_;
  std::vector<Gap> gaps_;
};

// The row as Python has it: writable, and its own.
nb::object export_row(const Column& column, size_t row);

// None for a hole. The slot must hold no failure.
nb::object export_slot(const Block& block, size_t slot);

// A list of the slots begin..begin + count.
nb::object export_slots(const Block& block, size_t begin, size_t count);

// The items of a list, for as long as it is unchanged.
inline Objects items_of(nb::handle list) {
  return {PySequence_Fast_ITEMS(list.ptr()),
          static_cast<size_t>(PySequence_Fast_GET_SIZE(list.ptr()))};
}

}  // namespace headrace::python
