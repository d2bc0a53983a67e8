"""`headrace check`: what TensorFlow code uses that headrace lacks, found without running it."""

from __future__ import annotations

import ast
import inspect
import io
import json
import os
import re
import sys
import tokenize
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from ..._src.shape.paths import local_path
from ._importer import guarded_lines
from ._namespaces import ROOT, lacks

_SUFFIXES = (".py", ".ipynb")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_Names = dict[str, str]  # what each name stands for, such as "tf.contrib.slim"


def _find(path: str) -> tuple[Any, str | None]:
    """What a path stands for, and the part of it that is lacking, if any."""
    found: Any = sys.modules[ROOT]
    parts = path.split(".")[1:]
    for count, part in enumerate(parts, 1):
        is_flags = "FLAGS" in parts[: count - 1]  # a script defines its own
        if is_flags or not (isinstance(found, ModuleType | type)):
            return None, None
        try:
            found = getattr(found, part)
        except (AttributeError, ImportError):
            return None, ".".join(parts[:count])
    return found, "enable_eager_execution" if parts[-1:] == ["enable_eager_execution"] else None


class _Reader(ast.NodeVisitor):
    """Follows imports and assignments in order, and reads functions after the code around them."""

    def __init__(self, names: _Names) -> None:
        self.names = names
        self.uses: list[tuple[int, str]] = []
        self.calls: list[tuple[int, str, list[str]]] = []
        self._later: list[Any] = []

    def read(self, body: list[Any]) -> None:
        for node in body:
            self.visit(node)
        for function in self._later:
            own = {x.arg for x in ast.walk(function.args) if isinstance(x, ast.arg)}
            inner = _Reader({name: path for name, path in self.names.items() if name not in own})
            inner.uses, inner.calls = self.uses, self.calls
            inner.read(function.body if isinstance(function.body, list) else [function.body])

    def _path(self, node: ast.AST) -> str | None:
        if isinstance(node, ast.Attribute):
            base = self._path(node.value)
            return base and f"{base}.{node.attr}"
        return self.names.get(node.id) if isinstance(node, ast.Name) else None

    def _bind(self, name: str, path: str | None) -> None:
        if path:
            self.names[name] = path
        else:
            self.names.pop(name, None)

    def visit(self, node: ast.AST) -> None:
        if isinstance(node, _SCOPES):
            self._later.append(node)
            for part in (node.args, *getattr(node, "decorator_list", ())):
                self.visit(part)
            self._bind(getattr(node, "name", ""), None)
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            self._bind(node.id, None)
        elif isinstance(node, ast.Name | ast.Attribute) and (path := self._path(node)):
            is_read = isinstance(node.ctx, ast.Load)
            self.uses.append((node.lineno, path if is_read else path.rpartition(".")[0]))
        else:
            super().visit(node)

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            top = alias.name.partition(".")[0]
            self._bind(alias.asname or top, _as_path(alias.name if alias.asname else top))

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        base = None if node.level else _as_path(node.module or "")
        for alias in node.names:
            if alias.name != "*":
                self._bind(alias.asname or alias.name, base and f"{base}.{alias.name}")
            elif base:
                self.uses.append((node.lineno, base))

    def visit_Assign(self, node: ast.Assign) -> None:
        self.visit(node.value)
        path = self._path(node.value)
        for target in node.targets:
            self.visit(target)
            if isinstance(target, ast.Name):
                self._bind(target.id, path)

    def visit_Call(self, node: ast.Call) -> None:
        if path := self._path(node.func):
            self.calls.append((node.lineno, path, [x.arg for x in node.keywords if x.arg]))
        self.generic_visit(node)


def _as_path(module: str) -> str | None:
    match = re.fullmatch(rf"(?:tensorflow|{re.escape(ROOT)})(\..+)?", module)
    return match and f"tf{match[1] or ''}"


def _unknown_arguments(path: str, keywords: list[str]) -> list[str]:
    try:
        parameters = inspect.signature(_find(path)[0]).parameters
    except (TypeError, ValueError):
        return []
    takes_any = any(x.kind is x.VAR_KEYWORD for x in parameters.values())
    return [] if takes_any else [name for name in keywords if name not in parameters]


def _problems(tree: ast.Module, names: _Names) -> list[tuple[int, str]]:
    reader = _Reader(names)
    reader.read(tree.body)
    # What stands in a `try` for a missing name has a fallback. A catch-all says nothing of the kind.
    expected = guarded_lines(tree, "AttributeError") - guarded_lines(tree, "Exception")
    found = {
        (line, lacks(lacking))
        for line, path in reader.uses
        if (lacking := _find(path)[1]) and line not in expected
    }
    found |= {
        (line, f"headrace's {path} has no argument {name!r}")
        for line, path, keywords in reader.calls
        for name in _unknown_arguments(path, keywords)
    }
    return sorted(found)


def _sources(file: Path) -> Iterator[tuple[str, str]]:
    """Each piece of code in a file, after what names its place."""
    data = file.read_bytes()
    if file.suffix == ".ipynb":
        for number, cell in enumerate(json.loads(data)["cells"], 1):
            text = "".join(cell["source"])
            if cell["cell_type"] == "code" and not re.match(r"%%(?!time|capture)", text):
                yield (
                    f"{file}:cell {number}",
                    re.sub(r"(?m)^([ \t]*)(%%?[a-z]|![^=]).*", r"\1pass", text),
                )
    elif data.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise ValueError("it is in UTF-16, which Python does not read")
    else:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        yield str(file), data.decode(tokenize.detect_encoding(io.BytesIO(data).readline)[0])


def _report(file: Path) -> Iterator[str]:
    names: _Names = {}  # a notebook's cells share them
    try:
        sources = list(_sources(file))
    except (SyntaxError, UnicodeError) as error:
        yield f"{file}: not checked: its encoding is not UTF-8, or not the declared one ({error})"
        return
    except (KeyError, TypeError, json.JSONDecodeError):
        yield f"{file}: not checked: it is not a notebook of format 4"
        return
    except (OSError, ValueError) as error:
        yield f"{file}: not checked: {error}"
        return
    for place, text in sources:
        try:
            with warnings.catch_warnings(action="ignore"):  # about old escapes in strings
                problems = _problems(ast.parse(text), names)
        except (SyntaxError, ValueError, RecursionError) as error:
            line, cause = getattr(error, "lineno", None) or 1, getattr(error, "msg", error)
            yield f"{place}:{line}: not checked: it does not parse as Python 3, and may be Python 2 ({cause})"
        else:
            yield from (f"{place}:{line}: {problem}" for line, problem in problems)


def _files(root: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise error

    for folder, inner, names in os.walk(root, onerror=refuse):
        inner[:] = sorted(
            name
            for name in inner
            if name[0] != "."
            and name != "site-packages"
            and not Path(folder, name, "pyvenv.cfg").exists()
        )
        yield from (Path(folder, name) for name in sorted(names) if name.endswith(_SUFFIXES))


def check(path: str) -> bool:
    """Print a line for each problem, and say whether there was none."""
    root = local_path(path, "the code to check")
    if not root.exists():
        raise FileNotFoundError(f"there is no file or folder {path}")
    files = list(_files(root)) if root.is_dir() else [root]
    if not files:
        raise FileNotFoundError(f"{path} holds no Python file or notebook")
    lines = [line for file in files for line in _report(file)]
    total = f"{len(lines) or 'no'} problem{'' if len(lines) == 1 else 's'}"
    print(*lines, f"{total} in {len(files)} file{'' if len(files) == 1 else 's'}", sep="\n")
    return not lines
