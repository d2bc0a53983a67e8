"""Command-line flags, on absl-py, which is imported when they are first used."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from ..._src.shape.extras import require

_released: set[str | None] = set()


def _absl(module: str) -> Any:
    return require(f"absl.{module}", "tf1", f"tf.{module}")


def from_absl(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return getattr(_absl("flags"), name)


class Flags:
    """absl's `FLAGS`, which parses the command line when a flag is first read, as TensorFlow's does."""

    def __getattr__(self, name: str) -> Any:
        flags = _absl("flags").FLAGS
        if name in flags and not flags.is_parsed():
            flags(sys.argv, known_only=True)
        return getattr(flags, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(_absl("flags").FLAGS, name, value)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _absl("flags").FLAGS(*args, **kwargs)

    def __getitem__(self, name: str) -> Any:
        return _absl("flags").FLAGS[name]

    def __iter__(self) -> Any:
        return iter(_absl("flags").FLAGS)

    def __contains__(self, name: str) -> bool:
        return name in _absl("flags").FLAGS


def _release(*names: str | None) -> None:
    """Give the script those of absl's own flags, such as `log_dir`, that it wants to define.

    TensorFlow did not load them before 1.14, so older scripts use their names freely.
    """
    _absl("app")  # which defines them now, so that no later import clashes with the script's
    flags = _absl("flags").FLAGS
    for name in names:
        if name and name in flags and flags.find_module_defining_flag(name, "").startswith("absl."):
            delattr(flags, name)
            _released.add(name)


def flag_definer(kind: str) -> Callable[..., Any]:
    """absl's `DEFINE_kind`, which also answers to TensorFlow's old keywords."""
    renamed = {"flag_name": "name", "default_value": "default", "docstring": "help"}

    def define(*args: Any, **options: Any) -> Any:
        options = {renamed.get(key, key): value for key, value in options.items()}
        module = sys._getframe(1).f_globals["__name__"]
        options.setdefault("module_name", sys.argv[0] if module == "__main__" else module)
        _release(args[0] if args else options.get("name"), options.get("short_name"))
        return getattr(_absl("flags"), f"DEFINE_{kind}")(*args, **options)

    return define


def run_app(main: Callable[..., Any] | None = None, argv: Sequence[str] | None = None) -> NoReturn:
    """Parse the flags that are known, call `main` with the other arguments, and exit."""
    flags = _absl("flags").FLAGS
    main = main or sys.modules["__main__"].main
    if _released:  # absl's runner would read and set the script's flags as if they were its own
        _absl("app").define_help_flags()
        raise SystemExit(main(flags(argv or sys.argv, known_only=True)))
    _absl("app").run(main, argv, lambda given: flags(given, known_only=True))
    raise SystemExit
