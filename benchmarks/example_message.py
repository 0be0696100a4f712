"""tf.train.Example for Grain's pipelines, so that its workers need not load TensorFlow."""

from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory


def _example_class() -> Any:
    field = descriptor_pb2.FieldDescriptorProto
    schema = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")

    def add(message: Any, name: str, kind: Any, repeated: bool = False) -> None:
        label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
        typed = {"type_name": kind} if isinstance(kind, str) else {"type": kind}
        message.field.add(name=name, number=len(message.field) + 1, label=label, **typed)

    feature = schema.message_type.add(name="Feature")
    for name in ("bytes", "float", "int64"):
        values = schema.message_type.add(name=f"{name}List")
        add(values, "value", getattr(field, f"TYPE_{name.upper()}"), repeated=True)
        add(feature, f"{name}_list", values.name)
    features = schema.message_type.add(name="Features")
    entry = features.nested_type.add(name="FeatureEntry", options={"map_entry": True})
    add(entry, "key", field.TYPE_STRING)
    add(entry, "value", "Feature")
    add(features, "feature", "FeatureEntry", repeated=True)
    add(schema.message_type.add(name="Example"), "features", "Features")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


Example = _example_class()


def parse_small(record: bytes) -> dict[str, Any]:
    features = Example.FromString(record).features.feature
    pixels = np.frombuffer(features["image"].bytes_list.value[0], np.uint8).reshape(28, 28)
    return {"image": pixels * np.float32(1 / 255), "label": features["label"].int64_list.value[0]}
