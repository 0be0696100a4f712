#include <nanobind/ndarray.h>
#include <nanobind/stl/tuple.h>

#include "bindings/handles.h"
#include "bindings/import.h"
#include "bindings/objects.h"
#include "headrace/base/host.h"
#include "headrace/engine/budget.h"
#include "headrace/plan/node.h"
#include "headrace/stages/packing/balance.h"
#include "headrace/stages/packing/bin_packing.h"
#include "headrace/stages/packing/concat_then_split.h"
#include "headrace/stages/packing/partition.h"

namespace headrace::python {
namespace {

using namespace nb::literals;
using namespace packing;
using StreamHandle = Handle<StreamPtr>;
using Plan = Handle<NodePtr>;

ColumnPtr column_of(nb::handle object) {
  ObjectBuilder builder(1);
  builder.add_value(nb::borrow(object));
  return builder.finish().values;
}

// The engine's own copy, so that any thread may read it. Null for None.
ColumnPtr number_of(nb::handle number) {
  Workspace workspace;
  return number.is_none() ? nullptr : compact(import_values(column_of(number)), workspace);
}

// `open()` gives the Python object that does the work.
class PythonValues final : public HostValues {
 public:
  PythonValues(nb::handle open, const std::vector<Feature>& features)
      : open_(open), width_(features.size()) {
    for (const Feature& feature : features) {
      if (!feature.is_listed) keys_.insert(feature.key);
    }
  }

  ColumnPtr features_of(const Column& elements, size_t row) const override {
    const nb::object dict = call(method("features_of"), {export_row(elements, row).ptr()});
    return import_elements(column_of(dict), keys_);
  }

  Shape shape_of(const Value& value) const override {
    const nb::object sizes = call(method("shape_of"), {object_of(value).ptr()});
    Shape shape;
    for (PyObject* size : items_of(sizes)) shape.push_back(as_integer(size));
    return shape;
  }

  ColumnPtr write(size_t feature, const Value& model, Rows rows) const override {
    nb::list described;
    for (const Row* row : rows) {
      nb::list pieces;
      for (size_t i = feature; i < row->pieces.size(); i += width_) {
        const Piece& piece = row->pieces[i];
        pieces.append(
            nb::make_tuple(object_of(piece.value), piece.offset, piece.count, piece.start));
      }
      described.append(pieces);
    }
    const nb::object written =
        call(method("write"), {nb::int_(feature).ptr(), object_of(model).ptr(), described.ptr()});
    ObjectBuilder builder(rows.size());
    for (PyObject* values : items_of(written)) builder.add_value(nb::borrow(values));
    return builder.finish().values;
  }

  ColumnPtr as_arrays(const ColumnPtr& written) const override { return import_values(written); }

 private:
  static nb::object object_of(const Value& value) { return export_row(*value.column, value.row); }

  nb::object method(const char* name) const {
    return checked(PyObject_GetAttrString(call(open_.lock(), {}).ptr(), name));
  }

  const WeakFunction open_;
  const size_t width_;
  std::set<std::string> keys_;
};

void bind_format(nb::module_& module) {
  nb::class_<Feature>(module, "PackFeature")
      .def(
          "__init__",
          [](Feature* self, std::string key, size_t capacity, size_t alignment, bool is_meta,
             bool is_listed, bool is_on_host, nb::handle padding, nb::handle first_token) {
            new (self)
                Feature{std::move(key), capacity,   alignment,          is_meta,
                        is_listed,      is_on_host, number_of(padding), number_of(first_token)};
          },
          "key"_a, "capacity"_a, "alignment"_a, "is_meta"_a, "is_listed"_a, "is_on_host"_a,
          "padding"_a.none(), "first_token"_a.none());
  using Outputs = std::vector<std::tuple<std::string, size_t, uint8_t>>;
  nb::class_<Format>(module, "PackFormat")
      .def(
          "__init__",
          [](Format* self, std::vector<Feature> features, const Outputs& outputs, nb::handle host) {
            Format format{std::move(features), {}, nullptr};
            for (const auto& [key, feature, part] : outputs)
              format.outputs.push_back({key, feature, static_cast<Output::Part>(part)});
            if (!host.is_none())
              format.host = std::make_shared<PythonValues>(host, format.features);
            new (self) Format(std::move(format));
          },
          "features"_a, "outputs"_a, "host"_a.none());
}

void bind_packers(nb::module_& module) {
  module.def(
      "pack_bins",
      [](StreamHandle& parent, const Format& format, size_t bins, bool best_fit,
         size_t most_segments, std::optional<std::vector<uint32_t>> seed,
         std::optional<size_t> group_by, const Resources& resources) {
        return handle_of(make_bin_packer(std::move(parent.pointer), format,
                                         {bins, best_fit, most_segments, std::move(seed), group_by},
                                         resources.threads));
      },
      "parent"_a, "format"_a, "bins"_a, "best_fit"_a, "most_segments"_a, "seed"_a.none(),
      "group_by"_a.none(), "resources"_a);
  module.def(
      "concat_then_split", [](StreamHandle& parent, const Format& format, bool splits_full_rows,
                              size_t unit, bool follows_mixture, const Resources& resources) {
        const Reference tuple = share(reinterpret_cast<PyObject*>(&PyTuple_Type));
        return handle_of(make_concat_then_split(std::move(parent.pointer), format,
                                                {splits_full_rows, unit, tuple, follows_mixture},
                                                resources.threads));
      });
}

void bind_partitions(nb::module_& module) {
  using Indices = nb::ndarray<int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
  module.def(
      "apply_split_order",
      [](Position length, uint32_t seed, const Indices& indices) {
        const HostReleased released;
        apply_split_order(length, seed, {indices.data(), indices.size()});
      },
      "length"_a, "seed"_a, "indices"_a.noconvert());
  module.def("split_order", [](const Plan& parent, Position length, uint32_t seed, Position first) {
    return Plan{index_node(make_split_order(length, seed, first), {parent.pointer})};
  });
  module.def("balance", [](const Plan& parent, Position length, const Indices& members,
                           Positions starts, Position quota, uint32_t seed) {
    Classes classes{{members.data(), members.data() + members.size()}, std::move(starts)};
    return Plan{
        index_node(make_balance(length, std::move(classes), quota, seed), {parent.pointer})};
  });
  module.def("periodic", [](const Plan& plan, Position period, Positions strides) {
    const Node& node = *plan.pointer;
    if (!node.index || node.parents.size() != strides.size())
      fail(ErrorKind::kValue, "expected an index stage, and a stride for each of its parents");
    return Plan{index_node(make_periodic(node.index, period, std::move(strides)), node.parents)};
  });
  module.def("host_share", [](const Plan& parent, Position length, Position batch_size,
                              Position steps, Position host, Position hosts) {
    const HostShare share{length, batch_size, steps, host, hosts};
    return std::tuple(Plan{index_node(make_host_share(share), {parent.pointer})},
                      Plan{source_node(make_share_masks(share))});
  });
}

void bind_packing(nb::module_& module) {
  bind_format(module);
  bind_packers(module);
  bind_partitions(module);
}

const Area kPackingArea(bind_packing);

}  // namespace
}  // namespace headrace::python
