"""Where in the user's code something happened."""

import linecache
import sys
from types import FrameType
from typing import NamedTuple


class Site(NamedTuple):
    filename: str
    line: int

    def __str__(self) -> str:
        text = linecache.getline(self.filename, self.line).strip()
        return f"{self.filename}:{self.line}" + (f":  {text}" if text else "")


def user_site() -> Site:
    """The innermost frame that is not headrace's own."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_OWN):
        frame = frame.f_back
    return Site(frame.f_code.co_filename, frame.f_lineno)


_OWN = ("headrace.", "contextlib")
