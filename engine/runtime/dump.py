"""Writing programs, and steps after each pass, to the folder that HEADRACE_DUMP names."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..compiler.listing import Listing


class Dump:
    """One numbered folder of numbered files. Nothing that is there already is overwritten."""

    def __init__(self, parent: Path, kind: str) -> None:
        self._listing, self._numbers = Listing(), itertools.count()
        try:
            parent.mkdir(parents=True, exist_ok=True)
            for number in itertools.count(len(list(parent.iterdir()))):
                self._folder = parent / f"{number:03}-{kind}"
                with contextlib.suppress(FileExistsError):
                    self._folder.mkdir()
                    break
        except OSError as error:
            raise ValueError(f"HEADRACE_DUMP must be a folder to write in: {error}") from None

    def write(self, name: str, lines: Sequence[str]) -> None:
        path = self._folder / f"{next(self._numbers):02}-{name}"
        path.write_text("\n".join([*lines, ""]), encoding="utf-8")

    def after_pass(self, name: str, ir: Any) -> None:
        self.write(f"{name}.txt", self._listing.lines(ir))
