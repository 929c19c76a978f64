"""Keeps the output folder in step with the records."""

from __future__ import annotations

from pathlib import Path

from filelock import FileLock

from baselines.runtime.files import digest
from probing.records.store import Store
from probing.report import outline
from probing.report.csv_files import to_csv
from probing.report.document import Figure, walk
from probing.report.frames import all_frames
from probing.report.ownership import Folder
from probing.report.table import Table, to_latex, to_markdown
from probing.report.tidy import Results

_DRAWING_CODE = Path(__file__).parent / "figures" / "drawing.py"


def refresh(store: Store) -> Results:
    """Bring every view in the store's folder up to date.

    The records are read under a lock, so of several runs that end together, the last writes all their rows.
    """
    store.out.mkdir(parents=True, exist_ok=True)
    with FileLock(store.out / ".tables.lock"):
        results = Results(store.records())
        _write(store.out, results, store.damaged)
    return results


def _write(out: Path, results: Results, damaged: set[Path]) -> None:
    folder = Folder(out)
    texts = {name: to_csv(frame) for name, frame in all_frames(results).items()}
    texts["summary.md"] = outline.summary_markdown(results, damaged)
    report = outline.outline(results, outline.REPORT, damaged)
    files: dict[str, bytes] = {}
    stamps: dict[str, str] = {}
    pictures = {}
    for block in walk(report):
        if isinstance(block, Table) and block.name:
            texts[f"tables/{block.name}.md"] = to_markdown(block)
            texts[f"tables/{block.name}.tex"] = to_latex(block)
        elif isinstance(block, Figure):
            names = f"figures/{block.name}.png", f"figures/{block.name}.pdf"
            stamp = digest(block.plot, _DRAWING_CODE.read_text("utf-8"))
            if all(folder.is_current(name, stamp) for name in names):
                files |= {name: (out / name).read_bytes() for name in names}
            else:
                from probing.report.figures.drawing import draw  # matplotlib is slow to import

                files |= dict(zip(names, draw(block.plot), strict=True))
            stamps |= dict.fromkeys(names, stamp)
            pictures[block.name] = files[names[0]]
    texts["report.html"] = outline.page(report, pictures)
    files |= {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
    # The folder is looked at again, since drawing takes long enough for the user to save a file.
    Folder(out).replace(files, stamps)
