"""Keeps the output folder in step with the records: writes what changed and removes what is outdated."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from baselines.errors import UserError
from baselines.runtime.files import digest, file_digest, write_atomically
from probing.records.store import Store
from probing.report import outline
from probing.report.content.blocks import walk
from probing.report.csv_files import to_csv
from probing.report.figures.plots import Figure
from probing.report.frames import all_frames
from probing.report.page import render
from probing.report.table import Table, to_latex, to_markdown
from probing.statistics.analysis import Analysis

MANIFEST = "outputs.json"
FORMAT_VERSION = 1
_OUR_NAMES = re.compile(r"tables/[\w-]+\.(md|tex)|figures/[\w-]+\.(png|pdf)")
_DRAWING_CODE = Path(__file__).parent / "figures" / "drawing.py"


def refresh(out: Path) -> None:
    """Bring every view in `out` up to date. The caller holds the folder's lock."""
    before = _read_manifest(out)
    analysis = Analysis(Store(out).records())
    for name, frame in all_frames(analysis).items():
        _write(out / name, to_csv(frame))
    _write(out / "summary.md", outline.summary_markdown(analysis))

    report = outline.outline(analysis, outline.REPORT)
    tables = [block for block in walk(report) if isinstance(block, Table) and block.name]
    figures = [block for block in walk(report) if isinstance(block, Figure)]
    texts = {f"tables/{table.name}.md": to_markdown(table) for table in tables}
    texts |= {f"tables/{table.name}.tex": to_latex(table) for table in tables}
    after = dict.fromkeys([*texts, *(name for figure in figures for name in _files(figure))], "")
    # Files are listed before they are made, so that a run which is killed leaves none that we forget.
    _write_manifest(out, after | before)
    for name, text in texts.items():
        _write(out / name, text)
    for figure in figures:
        if any(
            not (out / name).exists() or before.get(name) != _stamp(figure, out / name)
            for name in _files(figure)
        ):
            from probing.report.figures.drawing import draw  # matplotlib is slow to import

            for name, content in zip(_files(figure), draw(figure.plot), strict=True):
                _write(out / name, content)
        after |= {name: _stamp(figure, out / name) for name in _files(figure)}
    _write(
        out / "report.html",
        render(report, {one.name: (out / _files(one)[0]).read_bytes() for one in figures}),
    )
    for name in before.keys() - after.keys():
        (out / name).unlink(missing_ok=True)
    _write_manifest(out, after)


def _files(figure: Figure) -> tuple[str, str]:
    return f"figures/{figure.name}.png", f"figures/{figure.name}.pdf"


def _stamp(figure: Figure, path: Path) -> str:
    """Changes with the data, the drawing code and the file itself, but not with its date or place."""
    return digest(asdict(figure.plot), _DRAWING_CODE.read_text("utf-8"), file_digest(path))


def _write(path: Path, content: str | bytes) -> None:
    content = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    if not path.is_file() or path.read_bytes() != content:
        write_atomically(path, content)


def _read_manifest(out: Path) -> dict[str, str]:
    """Our tables and figures, with the stamps of the figures. Losing it costs only a redrawing."""
    try:
        content = json.loads((out / MANIFEST).read_bytes())
        version, files = int(content["format"]), dict(content.get("files", {}))
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return {}
    if version > FORMAT_VERSION:
        raise UserError(
            f"{out / MANIFEST} has format {version}, from a newer phrase-probe; upgrade to write here"
        )
    return {name: stamp for name, stamp in files.items() if _OUR_NAMES.fullmatch(name)}


def _write_manifest(out: Path, files: Mapping[str, str]) -> None:
    _write(
        out / MANIFEST,
        json.dumps({"format": FORMAT_VERSION, "files": files}, indent=1, sort_keys=True) + "\n",
    )
