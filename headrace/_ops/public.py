"""The names that `headrace` takes from here: those in the `__all__` of each module."""

import importlib as _importlib

from .._src.function.overriding import *
from .._src.function.vectorizing import *
from ..debugging import assert_greater as assert_greater
from ..debugging import assert_less as assert_less
from ..debugging import assert_rank as assert_rank
from .arrays import *
from .blocks import *
from .counting import *
from .incomplete import *
from .maths import *
from .scatters import *
from .segments import *

# A `from` import would ask `headrace` for them, and so come back here.
bitwise = _importlib.import_module("headrace.bitwise")
debugging = _importlib.import_module("headrace.debugging")
