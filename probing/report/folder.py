"""Keeps an output folder in step with its records, and replaces or removes only the files that are ours.

A file is ours if we noted its hash. `outputs.json` has the hashes of the current files, and travels with
them. `.outputs-history` has every hash noted on this machine, each before its file was written, so neither a
killed run nor a `git checkout` of some of the files leaves one that we do not know.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Collection, Iterable, Mapping
from os.path import lexists
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from filelock import FileLock

from baselines.errors import UserError, newer_format
from baselines.runtime.files import WriteGuard, atomic_path, digest, write_atomically
from probing.methods.table import METHODS
from probing.records.store import PACK_FILE, Store
from probing.report import outline
from probing.report.provenance import methods
from probing.report.table import Figure, Table, latex_text, markdown_text, to_latex, to_markdown, walk
from probing.statistics.comparisons import Results, Shown

MANIFEST, HISTORY, BACKUP = "outputs.json", ".outputs-history", ".outputs-0.1.zip"
FORMAT_VERSION = 1
_DRAWING_CODE = Path(__file__).with_name("figures.py")
# Files under these names are checked before a run starts, and removed once the report no longer has them.
# The groups `table` and `figure` are the dataset's part of the name.
OUR_NAMES = re.compile(
    rf"({'|'.join(METHODS)}|headline|summary|pairs|per_label|by_length|scores)\.csv|summary\.md|report\.html"
    r"|leaderboard\.csv|tables/(leaderboard(_advice|_variants)?|methods)\.(md|tex)"
    r"|figures/leaderboard_(poolings|depth_\w+)\.(png|pdf)"
    r"|tables/(?P<table>[a-z0-9-]+)_([\w-]+-(summary|secondary)|probes|pairs|labels|table-[12]|cluster-measures"
    r"|(clusters|[\w-]+-poolings)_[\w-]+)\.(md|tex)"
    r"|figures/(?P<figure>[a-z0-9-]+)_(scores|confusions|learning-curves|span-length|verb-tags"
    r"|[\w-]+-(heat-map|layers)_[\w-]+)\.(png|pdf)"
)
# Version 0.1 noted no hashes. Its files are known by their form, where records lie beside them.
_FORMS = {
    ".csv": rb"(\xef\xbb\xbf)?dataset,[^\n]*,format\n(.*,1\n)?",
    ".md": rb"(# Summary\n\n(## |There are no results)|\*\*[^\n]*\*\*\n\n\| ).*",
    ".tex": rb"% Needs \\usepackage.*\\end\{table\}\n",
    ".html": rb"\s*<!doctype html>.*Written by phrase-probe.*</html>\n",
    ".png": rb"\x89PNG.*",
    ".pdf": rb"%PDF.*",
}


def refresh(store: Store, out: Path | None = None, shown: Shown | None = None) -> Results:
    """Bring every view in the store's folder up to date, or write those of the `shown` families to `out`.

    The records are read under a lock, so of several runs that end together, the last writes all their rows.
    """
    from probing.report.csv_files import all_frames, to_csv  # pandas is slow to import

    (out := out or store.out).mkdir(parents=True, exist_ok=True)
    with FileLock(out / ".tables.lock"):
        results, folder = Results(store.records(), shown), Folder(out)
        texts = {name: to_csv(frame) for name, frame in all_frames(results).items()}
        texts["summary.md"] = outline.summary_markdown(results, store.damaged)
        if paragraph := methods(results):
            texts["tables/methods.md"] = markdown_text(paragraph) + "\n"
            texts["tables/methods.tex"] = latex_text(paragraph) + "\n"
        report = outline.outline(results, outline.REPORT, store.damaged)
        files, stamps, pictures = {}, {}, {}
        for block in walk(report):
            if isinstance(block, Table) and block.name:
                texts[f"tables/{block.name}.md"] = to_markdown(block)
                texts[f"tables/{block.name}.tex"] = to_latex(block)
            elif isinstance(block, Figure):
                png, pdf = f"figures/{block.name}.png", f"figures/{block.name}.pdf"
                stamps[png] = stamps[pdf] = digest(block.plot, _DRAWING_CODE.read_text("utf-8"))
                if all(folder.is_current(name, stamps[name]) for name in (png, pdf)):
                    files[png], files[pdf] = (out / png).read_bytes(), (out / pdf).read_bytes()
                else:
                    from probing.report.figures import draw  # and so is matplotlib

                    files[png], files[pdf] = draw(block.plot)
                pictures[block.name] = files[png]
        texts["report.html"] = outline.page(report, pictures, paragraph, (out / "suite/records").is_dir())
        files |= {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
        # The folder is looked at again, since drawing takes long enough for the user to save a file.
        Folder(out, coming=files).replace(files, stamps)
    return results


def content_hash(name: str, content: bytes) -> str:
    """The hash by which a file is known."""
    return hashlib.sha256(_as_written(name, content)).hexdigest()[:20]


def _as_written(name: str, content: bytes) -> bytes:
    """Git on Windows changes the line ends of text, which is no edit."""
    return content if name.startswith("figures/") else content.replace(b"\r\n", b"\n")


class Folder:
    """An output folder at one moment. No lock is needed to look: the files are read before the hashes.

    Args:
        coming: the names that are about to be written.

    Attributes:
        contents: what each path under one of our names holds; None if it is not a file.
    """

    def __init__(self, out: Path, guard: WriteGuard | None = None, coming: Collection[str] = ()) -> None:
        self.out, self._guard = out, guard or WriteGuard()
        paths = sorted(path for place in (out, out / "tables", out / "figures") for path in place.glob("*"))
        named = {path.relative_to(out).as_posix(): path for path in paths}
        found = {
            name: _bytes(path) for name, path in named.items() if name in coming or OUR_NAMES.fullmatch(name)
        }
        # Another run may have removed an outdated file since it was listed.
        self.contents = {
            name: data for name, data in found.items() if data is not None or lexists(out / name)
        }
        self._has_records = any((out / "records").rglob("*.json")) or (out / PACK_FILE).exists()
        self._manifest = self._read(MANIFEST)
        self._history: dict[str, list[str]] = self._read(HISTORY).get("files", {})
        self._stamps: dict[str, str] = self._manifest.get("files", {})

    def owns(self, name: str) -> bool:
        """Whether this file is there, and as we wrote it."""
        if (content := self.contents.get(name)) is None:
            return False
        return content_hash(name, content) in self._noted(name) or self._is_from_0_1(name, content)

    def _is_from_0_1(self, name: str, content: bytes) -> bool:
        """Whether version 0.1 wrote this file. Its `outputs.json` has tables and figures, and no hashes."""
        has_hashes = "hashes" in self._manifest or (any(self._noted(name)) and not self._manifest)
        if has_hashes or not self._has_records:
            return False
        listed = "/" not in name or (name in self._stamps if self._manifest else self.owns("report.html"))
        return listed and bool(re.fullmatch(_FORMS[Path(name).suffix], _as_written(name, content), re.DOTALL))

    def is_current(self, name: str, stamp: str) -> bool:
        """Whether this figure is there, and was drawn from what `stamp` stands for."""
        found = stamp, content_hash(name, self.contents.get(name) or b"")
        return found == (self._stamps.get(name), self._manifest.get("hashes", {}).get(name))

    def check(self, stems: Collection[str] | None = None) -> None:
        """Refuse a folder in which we could overwrite a user's file.

        Args:
            stems: how the names of the tables and figures to come begin, if that is known.
        """
        for place in (self.out, *(self.out / name for name in ("records", "tables", "figures"))):
            if place.is_file():
                raise UserError(f"{place} is a file, and a folder is needed there. Move it, or change --out")
        known = {_stem(name) for name in (*self._stamps, *self._manifest.get("hashes", {}))}
        self._check(name for name in self.contents if stems is None or _stem(name) in {None, *stems, *known})

    def replace(self, files: Mapping[str, bytes], stamps: Mapping[str, str]) -> None:
        """Write these files, and remove our others. The caller holds the folder's lock."""
        self._check(name for name in files if name in self.contents)
        hashes = {name: content_hash(name, content) for name, content in files.items()}
        old = {
            name: content_hash(name, data) for name, data in self.contents.items() if data and self.owns(name)
        }
        self._keep_copies([name for name in old if old[name] not in (*self._noted(name), hashes.get(name))])
        if old != hashes:
            history = {name: set(noted) for name, noted in self._history.items()}
            for name, noted in (*old.items(), *hashes.items()):
                history.setdefault(name, set()).add(noted)
            self._write(HISTORY, files={name: sorted(noted) for name, noted in history.items()})
        for name, content in files.items():
            if old.get(name) != hashes[name]:
                write_atomically(self.out / name, content)
        for name in old.keys() - files.keys():
            (self.out / name).unlink(missing_ok=True)
        if (self._stamps, self._manifest.get("hashes")) != (stamps, hashes):
            self._write(MANIFEST, files=stamps, hashes=hashes)

    def _noted(self, name: str) -> list[str | None]:
        return [*self._history.get(name, []), self._manifest.get("hashes", {}).get(name)]

    def _keep_copies(self, names: Collection[str]) -> None:
        """A file that is known only by its form may hold an edit."""
        if names:
            with (
                atomic_path(self.out / BACKUP) as scratch,
                ZipFile(scratch, "w", strict_timestamps=False) as archive,
            ):
                for name in names:
                    archive.write(self.out / name, name)

    def _check(self, names: Iterable[str]) -> None:
        paths = {self.out / name: name for name in names}
        self._guard.check(*paths, ours=lambda path: self.owns(paths[path]))

    def _read(self, name: str) -> dict[str, Any]:
        """One of our two lists. A damaged one counts as empty."""
        if not (self.out / name).exists():
            return {}
        text = _bytes(self.out / name) or b""
        try:
            content = json.loads(text)
        except ValueError:
            if self._has_records and re.match(rb'\{\s*"(files|format)"', text):
                return {}
            content = None
        match content:
            case {"format": int(version)} if version > FORMAT_VERSION:
                raise newer_format(self.out / name, version)
            case {"format": 1, "files": dict()} if content.keys() <= {"format", "files", "hashes"}:
                return content
        self._check([name])
        return {}

    def _write(self, name: str, **content: Mapping[str, object]) -> None:
        text = json.dumps({"format": FORMAT_VERSION, **content}, indent=1, sort_keys=True)
        write_atomically(self.out / name, text + "\n")


def _bytes(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except (FileNotFoundError, IsADirectoryError):
        return None


def _stem(name: str) -> str | None:
    """The dataset's part of a table's or figure's name."""
    match = OUR_NAMES.fullmatch(name)
    return match and (match["table"] or match["figure"])
