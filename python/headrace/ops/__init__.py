"""Operators: transforms that the engine runs natively, on all cores.

Each is also a plain function of one element. `field` is a key, a list of keys, or None for the
element itself; `to` stores the results under other keys. All other fields pass through.
"""

from headrace.ops._augment_batch import CutMix, MixUp, RandomErasing
from headrace.ops._augment_color import (
    AdjustBrightness,
    AdjustContrast,
    AdjustHue,
    AdjustSaturation,
    AdjustSharpness,
    Autocontrast,
    ColorJitter,
    ConvertColor,
    Equalize,
    GaussianBlur,
    Grayscale,
    Invert,
    Posterize,
    RandomAdjustSharpness,
    RandomAutocontrast,
    RandomEqualize,
    RandomGrayscale,
    RandomInvert,
    RandomPosterize,
    RandomSolarize,
    Solarize,
)
from headrace.ops._augment_geometry import (
    Affine,
    RandAugment,
    RandomAffine,
    RandomRotation,
    Rotate,
    TrivialAugmentWide,
)
from headrace.ops._branch import Choose, RandomApply, RandomChoice
from headrace.ops._clean_text import CleanText
from headrace.ops._fitted import load
from headrace.ops._image import (
    CenterCrop,
    DecodeImage,
    Normalize,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
)
from headrace.ops._record import Feature, ParseExample, ParseSequenceExample, Rename, Select
from headrace.ops._statistics import Bucketize, Impute, MinMax, Standardize
from headrace.ops._table import Clip, FillMissing, HexToInt, Log1p, Modulus, Stack
from headrace.ops._tensor import Cast, DecodeRaw, OneHot, PadOrTrim, Reshape, Scale
from headrace.ops._tfds import ParseTfds
from headrace.ops._tokens import Chunk, ShiftLeft, Tokenize
from headrace.ops._vocabulary import Vocabulary

__all__ = [
    "AdjustBrightness",
    "AdjustContrast",
    "AdjustHue",
    "AdjustSaturation",
    "AdjustSharpness",
    "Affine",
    "Autocontrast",
    "Bucketize",
    "Cast",
    "CenterCrop",
    "Choose",
    "Chunk",
    "CleanText",
    "Clip",
    "ColorJitter",
    "ConvertColor",
    "CutMix",
    "DecodeImage",
    "DecodeRaw",
    "Equalize",
    "Feature",
    "FillMissing",
    "GaussianBlur",
    "Grayscale",
    "HexToInt",
    "Impute",
    "Invert",
    "Log1p",
    "MinMax",
    "MixUp",
    "Modulus",
    "Normalize",
    "OneHot",
    "PadOrTrim",
    "ParseExample",
    "ParseSequenceExample",
    "ParseTfds",
    "Posterize",
    "RandAugment",
    "RandomAdjustSharpness",
    "RandomAffine",
    "RandomApply",
    "RandomAutocontrast",
    "RandomChoice",
    "RandomCrop",
    "RandomEqualize",
    "RandomErasing",
    "RandomFlip",
    "RandomGrayscale",
    "RandomInvert",
    "RandomPosterize",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomSolarize",
    "RandomVerticalFlip",
    "Rename",
    "Reshape",
    "Resize",
    "Rotate",
    "Scale",
    "Select",
    "ShiftLeft",
    "Solarize",
    "Stack",
    "Standardize",
    "Tokenize",
    "TrivialAugmentWide",
    "Vocabulary",
    "load",
]
