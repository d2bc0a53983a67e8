"""PyTorch's exported programs in, and their trained weights back out."""

from ._import import load
from ._model import TorchModel

__all__ = ["TorchModel", "load"]
