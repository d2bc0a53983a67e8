"""The functions that `headrace` itself exports: those in the `__all__` of each module here."""

from .arithmetic import *
from .complex_numbers import *
from .constants import *
from .contraction import *
from .control import *
from .custom import *
from .dynamic import *
from .effects import *
from .elementwise import *
from .formulas import *
from .indexing import *
from .joining import *
from .lookups import *
from .matrices import *
from .products import *
from .random import *
from .reductions import *
from .sequences import *
from .shapes import *
from .slicing import *
from .views import *
