"""`headrace._bench` by another name, so that a peer needs neither headrace's dependencies nor its memory."""

from pathlib import Path

__path__ = [str(Path(__file__).parents[1] / "headrace" / "_bench")]
