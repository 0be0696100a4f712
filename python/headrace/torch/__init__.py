"""PyTorch's `DataLoader` on Headrace's engine, with a state that can be saved."""

from headrace.torch._loader import DataLoader

__all__ = ["DataLoader"]
