"""The names that `headrace.sparse` takes from here: those in the `__all__` of each module."""

from .arithmetic import *
from .arranging import *
from .conversions import *
from .segments import *
