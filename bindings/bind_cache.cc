#include <nanobind/ndarray.h>

#include "bindings/handles.h"
#include "bindings/stored_objects.h"
#include "headrace/base/settings.h"
#include "headrace/stages/cache.h"

namespace headrace::python {
namespace {

using PositionArray = nb::ndarray<const int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

std::vector<int64_t> records_at(const CachedRecords& records, const PositionArray& positions) {
  return records.of({positions.data(), positions.size()});
}

void bind_cache(nb::module_& module) {
  using namespace nb::literals;
  using Store = Handle<RecordStorePtr>;
  const nb::class_<Store> store_class(module, "RecordStore");
  module.def(
      "memory_store",
      [](int64_t records, std::optional<uint64_t> limit) {
        return Store{make_memory_store(records, limit)};
      },
      "records"_a, "limit"_a.none());
  module.def(
      "disk_store",
      [](int64_t records, std::optional<uint64_t> limit, const nb::bytes& folder,
         const std::string& name) {
        return Store{make_disk_store(records, limit, std::string(text_of(folder)), name)};
      },
      "records"_a, "limit"_a.none(), "folder"_a, "name"_a);
  module.def("parse_cache_limit",
             [](const std::string& text) { return parse_byte_size(text, "limit"); });
  module.def("cache", [](const Handle<NodePtr>& plan, const Store& store, std::string detail) {
    return handle_of(cache_node(plan.pointer, store.pointer, std::move(detail),
                                {encode_with_objects, decode_with_objects}));
  });

  nb::class_<CachedRecords>(module, "CachedRecords")
      .def("__init__", [](CachedRecords* self,
                          const Handle<NodePtr>& plan) { new (self) CachedRecords(plan.pointer); })
      .def("__len__", &CachedRecords::size)
      .def("of",
           [](const CachedRecords& self, const PositionArray& positions) {
             const std::vector<int64_t> records = records_at(self, positions);
             return nb::bytes(records.data(), records.size() * sizeof(int64_t));
           })
      .def("held", [](const CachedRecords& self, const PositionArray& positions) {
        std::string held;
        for (const int64_t record : records_at(self, positions))
          held += static_cast<char>(self.is_held(record));
        return nb::bytes(held.data(), held.size());
      });
}

const Area kCacheArea(bind_cache);

}  // namespace
}  // namespace headrace::python
