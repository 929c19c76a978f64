"""Marks on the cache's files, so that a plan can delete what it added, even before it was stopped."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from baselines.runtime.files import cache_lock, digest


class Marks:
    """Those of the plan that is called `owner`. Each is an empty file beside the one that it marks."""

    def __init__(self, cache: Path, owner: str) -> None:
        self._cache, self._suffix = cache, f".{digest(owner)}.mark"

    def add(self, path: Path) -> None:
        """Mark a file that is about to be written."""
        with cache_lock(path.with_suffix(".lock")):
            path.with_suffix(self._suffix).touch()

    def delete_files(self) -> None:
        """Delete the marked files with their marks, and the folders that this empties."""
        for mark in list(self._cache.glob(f"*/*/*{self._suffix}")):
            stem = mark.with_name(mark.name.removesuffix(self._suffix))
            with suppress(OSError):  # A file that another run has open, or a folder that holds more.
                for suffix in (".safetensors", ".lock", self._suffix):
                    stem.with_suffix(suffix).unlink(missing_ok=True)
                mark.parent.rmdir()
