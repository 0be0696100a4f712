"""The features.json of a TFDS folder, in its present form and in that from before 2022."""

import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

Dimensions = tuple[int | None, ...]
Features = Mapping[str, "TfdsFeature | Features"]

_DEEPEST = 64
_TFDS_PACKAGE = "tensorflow_datasets."
# A subclass that stores its content as one of these is read as that class.
_CLASS_OF_CONTENT = {
    "featuresDict": "FeaturesDict",
    "sequence": "Sequence",
    "tensor": "Tensor",
    "classLabel": "ClassLabel",
    "image": "Image",
    "text": "Text",
    "audio": "Audio",
    "video": "Video",
    "boundingBox": "BBoxFeature",
    "translation": "Translation",
}


@dataclasses.dataclass(frozen=True)
class TfdsFeature:
    """One leaf of a TFDS dataset's features.

    Attributes:
        key: Its name in the stored Example.
        kind: Its class in TFDS, such as "Image".
        dtype: NumPy's name, or "bytes"; None if `ParseTfds` cannot read the feature.
        shape: Of one item, with None for a size that varies.
        lengths: Of the sequences around it, outermost first, with None for one that varies.
        encoding: "none", "bytes", "zlib" or "image".
        optional: Whether a record may lack it.
        num_classes: Of a ClassLabel.
        names: A ClassLabel's names by label, if it has any.
    """

    key: str
    kind: str
    dtype: str | None = None
    shape: Dimensions = ()
    lengths: Dimensions = ()
    encoding: str = "none"
    optional: bool = False
    num_classes: int | None = None
    names: tuple[str, ...] = dataclasses.field(default=(), repr=False)


def leaves(features: Features, *above: str) -> Iterator[tuple[tuple[str, ...], TfdsFeature]]:
    """Each leaf with the keys that lead to it."""
    if not isinstance(features, Mapping) or not all(isinstance(key, str) for key in features):
        raise TypeError(f"Expected the `features` of a TfdsDataSource, not {features!r}")
    for key, feature in features.items():
        if isinstance(feature, TfdsFeature):
            yield (*above, key), feature
        else:
            yield from leaves(feature, *above, key)


def parse_features(root: Any, names_of: Callable[[str], tuple[str, ...]]) -> dict[str, Any]:
    """Nested dicts of TfdsFeature. `names_of` gives the class names for a key."""

    def parse(node: Any, path: tuple[str, ...], lengths: Dimensions) -> Any:
        if len(path) + len(lengths) > _DEEPEST:
            raise ValueError(f"features are nested more than {_DEEPEST} deep")
        kind, content = _unwrap(node)
        if kind == "FeaturesDict":
            fields = content if "type" in node and "proto_cls" not in node else content["features"]
            return {key: parse(fields[key], (*path, key), lengths) for key in sorted(fields)}
        if kind in ("Sequence", "Dataset"):
            length = _dimensions([content.get("length", 0)])
            return parse(content["feature"], path, lengths + length)
        if kind.startswith("Translation") and not content.get("use_encoder"):
            varies = kind != "Translation" or content.get("variableLanguagesPerExample")
            return {
                key: TfdsFeature("/".join((*path, key)), "Text", "bytes", (), (*lengths, *axis))
                for key in (["language", "translation"] if varies else sorted(content["languages"]))
                for axis in [[None] if varies else []]
            }
        leaf = TfdsFeature("/".join(path), kind, lengths=lengths)
        if kind == "ClassLabel":
            names = names_of(leaf.key)
            count = int(content.get("numClasses") or content.get("num_classes") or len(names))
            return dataclasses.replace(leaf, dtype="int64", num_classes=count, names=names)
        return dataclasses.replace(leaf, **_layout(kind, content, lengths))

    features = parse(root, (), ())
    if not isinstance(features, dict):
        raise ValueError("the features are no dict")
    return features


def _unwrap(node: Any) -> tuple[str, dict[str, Any]]:
    """The name of a node's class, and its arguments."""
    if "type" in node:
        class_name, content = node["type"], node["content"]
    else:
        class_name = node.get("pythonClassName", "")
        field = next((field for field in _CLASS_OF_CONTENT if field in node), None)
        content = node[field] if field else node.get("jsonFeature", {}).get("json", {})
        if field and not class_name.startswith(_TFDS_PACKAGE):
            class_name = _TFDS_PACKAGE + _CLASS_OF_CONTENT[field]
    kind = class_name.rpartition(".")[2] if class_name.startswith(_TFDS_PACKAGE) else class_name
    return kind, json.loads(content) if isinstance(content, str) else content


def _dimensions(shape: Any) -> Dimensions:
    sizes = shape.get("dimensions", []) if isinstance(shape, dict) else shape or []
    return tuple(None if size is None or int(size) < 0 else int(size) for size in sizes)


def _layout(kind: str, content: dict[str, Any], lengths: Dimensions) -> dict[str, Any]:
    """The fields of a TfdsFeature; none for a class that is not known."""
    shape = _dimensions(content.get("shape"))
    optional = bool(content.get("optional"))
    if kind == "Text" and not content.get("use_encoder"):
        return {"dtype": "bytes"}
    if kind == "BBoxFeature":
        return {"dtype": "float32", "shape": (4,)}
    if kind in ("Image", "LabeledImage", "Video"):
        if kind == "Video":
            lengths, shape = lengths + (shape[:1] or (None,)), shape[1:]
        return {
            "dtype": content.get("dtype") or "uint8",
            "shape": shape or (None, None, 1 if kind == "LabeledImage" else 3),
            "lengths": lengths,
            "encoding": "image",
        }
    if kind == "Audio" and (content.get("lazyDecode") or content.get("lazy_decode")):
        return {"dtype": "bytes"}  # The file, as it is stored.
    if kind in ("Tensor", "Scalar", "Audio"):
        dtype = "bytes" if content["dtype"] in ("string", "str", "object") else content["dtype"]
        encoding = (content.get("encoding") or "none").lower()
        return {"dtype": dtype, "shape": shape, "encoding": encoding, "optional": optional}
    return {}
