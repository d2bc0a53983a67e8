"""What a path from a user means. Every file that headrace reads or writes is found through here."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import tempfile
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TypeAlias

from .remote import RemotePath

AnyPath: TypeAlias = Path | RemotePath
PathLike: TypeAlias = str | os.PathLike[str]
Given: TypeAlias = PathLike | bytes | RemotePath

_FILE = re.compile(r"file:(//(localhost(?=/))?|(?=/))", re.IGNORECASE)
_HOST = re.compile(r"file://(?!localhost/)(\w[^/]*)", re.IGNORECASE)
_URL = re.compile(r"([a-z0-9][\w+.-]+::)*[a-z][\w+.-]+://", re.IGNORECASE)  # one letter is a drive
# Only well-known schemes, since a local folder's name may end in a colon too.
_COLLAPSED = re.compile(
    r"(\./)?(abfss?|adl|az|dbfs|s?ftp|gcs|gs|hf|(web)?hdfs|https?|memory|oci|oss|r2|ram|s3[an]?|smb|ssh"
    r"|viewfs|wasbs?):(/|$)",
    re.IGNORECASE,
)


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


def spelled_out(path: Given) -> str:
    """A remote URL, or a local path with no `~` or `file://`. Any other is left as it was written."""
    text = str(path) if isinstance(path, RemotePath) else os.fsdecode(path)
    if host := _HOST.match(text):
        raise ValueError(f"'{text}' names the host '{host[1]}'; a local file's URL starts file:///")
    if local := _FILE.match(text):
        text = urllib.parse.unquote(text[local.end() :], errors="surrogateescape")
    if not is_url(text) and _COLLAPSED.match(text):
        raise ValueError(
            f"'{text}' is a URL that has lost a slash, as in a pathlib.Path; pass it as a string"
        )
    text = os.path.expanduser(text)
    if (home := re.match(r"~[\w.-]*(?=/)", text)) and not os.path.isdir(home[0]):
        raise ValueError(f"there is no home folder {home[0]}; for a folder here, write './{text}'")
    return text


def _local(text: str) -> Path:
    """`pathlib` drops a leading "./", after which a `~` would mean the home folder."""
    return path.absolute() if str(path := Path(text)).startswith("~") else path


def as_path(path: Given) -> AnyPath:
    return RemotePath(text) if is_url(text := spelled_out(path)) else _local(text)


def local_path(path: Given, what: str) -> Path:
    """For what cannot be in a remote store."""
    if is_url(text := spelled_out(path)):
        raise ValueError(f"{what} must be on this machine, not at '{text}'")
    return _local(text)


def open_file(path: Given, mode: str) -> IO[bytes]:
    """`mode` is a binary one. A local path stays text, since `pathlib` takes an empty one for a folder."""
    text = spelled_out(path)
    return RemotePath(text).open(mode) if is_url(text) else open(text, mode)


def matches(pattern: Given) -> list[str]:
    text = spelled_out(pattern)
    return sorted(RemotePath(text).matches() if is_url(text) else glob.glob(text))


@contextlib.contextmanager
def on_disk(path: AnyPath) -> Iterator[Path]:
    """The file itself or a download of it, for a library that opens files by name."""
    if isinstance(path, Path):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="headrace-", ignore_cleanup_errors=True) as folder:
        path.download(copy := Path(folder, path.name))
        yield copy
