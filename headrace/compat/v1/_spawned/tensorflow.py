"""Replaces itself by `headrace.compat.v1`."""

import sys

from headrace.compat import v1
from headrace.compat.v1._importer import install

install()
sys.modules[__name__] = v1
