"""The names that `nn` imports when first used: those in the `__all__` of each module here."""

from .._ops.blocks import space_to_batch as space_to_batch
from .._ops.blocks import space_to_depth as space_to_depth
from ._convolutions import *
from ._ctc import *
from ._embeddings import *
from ._pooling import *
from ._sampled_losses import *
from ._samplers import *
from ._statistics import *
