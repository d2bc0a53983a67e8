"""The private implementation. Nothing under this name is covered by the API promise."""

from pathlib import Path

# In a checkout the layers sit beside `headrace/`; an installed copy holds them right here.
_root = Path(__file__).resolve().parents[2]
if not (Path(__file__).parent / "engine").is_dir() and (_root / "pyproject.toml").is_file():
    __path__.append(str(_root))
