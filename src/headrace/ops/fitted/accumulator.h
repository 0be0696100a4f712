#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "headrace/base/json.h"
#include "headrace/data/column.h"

namespace headrace::ops {

// About how much longer an accumulator spends on a byte than the kernels that parallel_for() is
// sized for.
constexpr size_t kEffortOfFitting = 16;

// What has been learnt of one field: numeric arrays by name.
class FittedArrays {
 public:
  // Adds an array for the caller to fill.
  template <class T>
  T* add(const std::string& name, DType dtype, Shape shape, Workspace& workspace) {
    ArrayBuilder array(dtype, Form::kArray, RowShapes(1, std::move(shape)), workspace);
    T* items = array.row_as<T>(0);
    arrays_->set(name, array.finish());
    return items;
  }

  // A dict, in one row.
  ColumnPtr column() const { return arrays_; }

 private:
  std::shared_ptr<DictColumn> arrays_ = std::make_shared<DictColumn>(1);
};

// Learns from the values of one field. It is given them in the stream's order by one thread at a
// time, so it needs no lock and its result cannot depend on the thread count.
class Accumulator {
 public:
  virtual ~Accumulator() = default;

  // The share of the work that any thread may do on any block, a row for each row. An error thrown
  // here names its record.
  virtual ColumnPtr prepare(const ColumnPtr& values, Workspace& /*workspace*/) const {
    return values;
  }

  // Takes the next prepared rows, which are never mixed. How they are cut into calls must not
  // matter.
  virtual void add(const Column& prepared, Workspace& workspace) = 0;

  virtual FittedArrays finish(Workspace& workspace) = 0;
};

using AccumulatorPtr = std::shared_ptr<Accumulator>;

AccumulatorPtr make_accumulator(std::string_view name, const Json& arguments);

// One of these at file scope makes an accumulator known to make_accumulator().
struct AccumulatorRegistration {
  AccumulatorRegistration(std::string_view name, AccumulatorPtr (*make)(const Json& arguments));
};

template <class Kind>
AccumulatorPtr construct_accumulator(const Json& arguments) {
  return std::make_shared<Kind>(arguments);
}

}  // namespace headrace::ops
