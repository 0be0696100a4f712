"""The same names as `headrace.experimental`."""

from headrace.experimental import *  # noqa: F403
from headrace.experimental import __all__ as __all__
