"""The records of one output folder.

Each row has a file of its own, replaced atomically, so any number of runs and machines can share a folder
without a lock.
"""

from __future__ import annotations

import io
import json
import logging
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, astuple, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from baselines.errors import UserError
from baselines.runtime.files import digest, write_atomically
from probing.records.schema import FORMAT_VERSION, NOT_RUN, Record, Row

if TYPE_CHECKING:
    import numpy as np

log = logging.getLogger(__name__)


class Store:
    """Reads and writes `<out>/records` and `<out>/predictions`."""

    def __init__(self, out: Path) -> None:
        self.out = Path(out)

    def get(self, row: Row) -> Record | None:
        """The record stored for `row`, if there is a whole one."""
        return _read(self._path(row))

    def put(self, record: Record, predictions: Mapping[str, np.ndarray] | None = None) -> None:
        """Store `record`. Its predictions are written first, so no record points at missing ones."""
        if predictions is not None:
            import numpy as np

            arrays: dict[str, Any] = {"format": FORMAT_VERSION, "key": record.key, **predictions}
            buffer = io.BytesIO()
            np.savez_compressed(buffer, **arrays)
            write_atomically(self.predictions_path(record.row), buffer.getvalue())
        content = {"format": FORMAT_VERSION, **asdict(record)}
        lines = (f"{json.dumps(k)}:{json.dumps(v, separators=(',', ':'))}" for k, v in content.items())
        write_atomically(self._path(record.row), "{\n" + ",\n".join(lines) + "\n}\n")

    def expect(self, records: Iterable[Record]) -> None:
        """Note work that has yet to be done, in `not run` records, so that tables can name what is missing.

        These lie apart from the records and count only for rows that have none, so they never hide a result.
        """
        if planned := [asdict(record) for record in records]:
            name = digest([content["row"] for content in planned])
            text = json.dumps({"format": FORMAT_VERSION, "records": planned})
            write_atomically(self.out / "records" / "planned" / f"{name}.json", text)

    def tidy_plans(self) -> None:
        """Delete the notes of `expect` whose work is all done."""
        for path, planned in self._plans():
            if all(self._path(record.row).exists() for record in planned):
                path.unlink(missing_ok=True)

    def records(self) -> list[Record]:
        """Every row's record, in a fixed order.

        Where a dataset or a model changed under the same name, records of its earlier content are shown as
        not run, so no table mixes the two. Their files stay.
        """
        found = {record.row: record for _, planned in self._plans() for record in planned}
        stored = filter(None, map(_read, (self.out / "records").glob("*.json")))
        found.update({record.row: record for record in stored})
        by_age = sorted(found.values(), key=lambda record: record.provenance.get("created", ""))
        latest = {name: content for record in by_age for name, content in _rests_on(record).items()}
        for row, record in found.items():
            if changed := [name[0] for name, content in _rests_on(record).items() if content != latest[name]]:
                status = f"{NOT_RUN}the {changed[0]} has changed since; run it again"
                found[row] = replace(record, status=status, scores={}, details={})
        return [found[row] for row in sorted(found)]

    def outdated(self, records: Iterable[Record]) -> list[Record]:
        """Those of these results that `records()` shows as not run."""
        shown = {record.row for record in self.records() if record.ok}
        return [record for record in records if record.ok and record.row not in shown]

    def predictions_path(self, row: Row) -> Path:
        """The NumPy archive with the per-span predictions of `row`."""
        return self.out / "predictions" / f"{_stem(row)}.npz"

    def _path(self, row: Row) -> Path:
        return self.out / "records" / f"{_stem(row)}.json"

    def _plans(self) -> list[tuple[Path, list[Record]]]:
        paths = sorted((self.out / "records" / "planned").glob("*.json"))
        return [(path, [_record(item) for item in (_load(path) or {}).get("records", [])]) for path in paths]


def _rests_on(record: Record) -> dict[tuple[str, ...], str | None]:
    """The named things behind a result, each with a hash of what it held."""
    if not record.ok:
        return {}
    row, provenance = record.row, record.provenance
    return {
        ("data", row.dataset): provenance.get("data_hash"),
        ("model", row.dataset, row.encoder, row.model): provenance.get("about", {}).get("revision"),
    }


def _stem(row: Row) -> str:
    readable = "_".join(filter(None, (row.method, row.encoder, row.subwords, row.pool, row.layer)))
    return f"{re.sub(r'[^A-Za-z0-9_+-]+', '-', readable)[:80]}_{digest(astuple(row))[:12]}"


def _record(content: dict[str, Any]) -> Record:
    return Record(**{**content, "row": Row(**content["row"])})


def _load(path: Path) -> dict[str, Any] | None:
    try:
        content = json.loads(path.read_bytes())
        version = int(content.pop("format"))
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError, AttributeError):
        log.warning("%s is damaged and is left out; run its variant again", path)
        return None
    if version > FORMAT_VERSION:
        raise UserError(f"{path} has format {version}, from a newer phrase-probe; upgrade to read it")
    return content


def _read(path: Path) -> Record | None:
    content = _load(path)
    try:
        return None if content is None else _record(content)
    except (KeyError, TypeError):
        log.warning("%s is not a record and is left out", path)
        return None
