"""Operators: transforms that the engine runs natively, on all cores.

Each is also a plain function of one element. `field` is a key, a list of keys, or None for the
element itself; `to` stores the results under other keys. All other fields pass through.
"""

from headrace.ops._augment_batch import RandomErasing, MixUp, CutMix
from headrace.ops._augment_color import AdjustBrightness, AdjustContrast, AdjustSaturation, AdjustHue, ColorJitter, Grayscale, RandomGrayscale, ConvertColor, GaussianBlur, AdjustSharpness, RandomAdjustSharpness, Posterize, RandomPosterize, Solarize, RandomSolarize, Invert, RandomInvert, Autocontrast, RandomAutocontrast, Equalize, RandomEqualize
from headrace.ops._augment_geometry import Affine, RandomAffine, Rotate, RandomRotation, RandAugment, TrivialAugmentWide
from headrace.ops._branch import RandomApply, RandomChoice, Choose
from headrace.ops._clean_text import CleanText
from headrace.ops._record import Feature, ParseExample, ParseSequenceExample, Rename, Select
from headrace.ops._tensor import Cast, DecodeRaw, OneHot, PadOrTrim, Reshape, Scale

__all__ = [
    "RandomErasing",
    "MixUp",
    "CutMix",
    "AdjustBrightness",
    "AdjustContrast",
    "AdjustSaturation",
    "AdjustHue",
    "ColorJitter",
    "Grayscale",
    "RandomGrayscale",
    "ConvertColor",
    "GaussianBlur",
    "AdjustSharpness",
    "RandomAdjustSharpness",
    "Posterize",
    "RandomPosterize",
    "Solarize",
    "RandomSolarize",
    "Invert",
    "RandomInvert",
    "Autocontrast",
    "RandomAutocontrast",
    "Equalize",
    "RandomEqualize",
    "Affine",
    "RandomAffine",
    "Rotate",
    "RandomRotation",
    "RandAugment",
    "TrivialAugmentWide",
    "RandomApply",
    "RandomChoice",
    "Choose",
    "Cast",
    "CleanText",
    "DecodeRaw",
    "Feature",
    "OneHot",
    "PadOrTrim",
    "ParseExample",
    "ParseSequenceExample",
    "Rename",
    "Reshape",
    "Scale",
    "Select",
]
