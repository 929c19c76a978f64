"""The results that came with a folder, as a clone's do. A run computes them again, and compares."""

from __future__ import annotations

import json
from pathlib import Path

import msgspec

from baselines.errors import UserError, newer_format
from baselines.runtime.files import write_atomically
from probing.records.formats import file_stem
from probing.records.schema import Record
from probing.records.store import Store

FILE, FORMAT_VERSION = "published.json", 1


class _Content(msgspec.Struct):
    format: int
    records: dict[str, tuple[str, str, float]]  # by file: when it was created, its key and its score


class Published:
    """What `FILE` says of an output folder. Most folders have none."""

    def __init__(self, out: Path) -> None:
        self._records = {}
        if (path := out / FILE).exists():
            try:
                content = msgspec.json.decode(path.read_bytes(), type=_Content)
            except msgspec.DecodeError as error:
                raise UserError(
                    f"{path} is not a list of published results ({error}). Move it away"
                ) from None
            if content.format > FORMAT_VERSION:
                raise newer_format(path, content.format)
            self._records = content.records

    def holds(self, record: Record) -> bool:
        """Whether this very record came with the folder, and so was not computed here."""
        created, _, _ = self._records.get(file_stem(record.row), (None, "", 0))
        return created is not None and created == record.provenance.get("created")

    def difference(self, record: Record) -> float | None:
        """How far a result that was computed here is from the published one for the same job."""
        _, key, score = self._records.get(file_stem(record.row), ("", None, 0))
        same_job = key == record.key and not self.holds(record)
        return record.score - score if same_job and record.score is not None else None


def publish(out: Path) -> None:
    """Declare the results in `out` to be those that it is handed out with."""
    results = [record for record in Store(out).records() if record.ok]
    records = {file_stem(one.row): [one.provenance["created"], one.key, one.score] for one in results}
    lines = ",\n".join(f"{json.dumps(stem)}:{json.dumps(facts)}" for stem, facts in records.items())
    write_atomically(out / FILE, f'{{"format":{FORMAT_VERSION},"records":{{\n{lines}\n}}}}\n')
