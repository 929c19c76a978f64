"""Our clusterings beside the paper's Tables 1 and 2. Its figures are quoted, and enter no statistic."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import asdict
from itertools import product

from probing.encoders.families import CODE_SCORES, in_paper_grid
from probing.methods.table import TREES
from probing.records.schema import Row
from probing.report.dataset import Dataset
from probing.report.tidy import Line, Standings
from probing.report.wording import names
from probing.statistics.comparisons import gaps, kind

# For each encoder, in the paper's order: mean and maximum F1 with gold trees, then with induced trees.
_TABLE_1 = {
    "upper-bound": ((76.3, 76.3), (59.7, 59.7)),
    "majority": ((30.6, 30.6), (24.5, 24.5)),
    "elmo": ((58.5, 59.4), (43.5, 48.2)),
    "elmo-ci": ((53.4, 56.3), (38.5, 40.2)),
    "bert": ((41.8, 42.2), (38.1, 38.3)),
    "diora": ((62.5, 63.4), (50.2, 51.4)),
    "diora-cb": ((64.5, 65.5), (49.8, 50.6)),
    "diora-cb-scores": ((66.4, 67.8), (50.4, 51.5)),
}
_TABLE_2 = {
    "upper-bound": ((86.0, 86.0), (64.6, 64.6)),
    "majority": ((32.0, 32.0), (25.2, 25.2)),
    "elmo": ((67.8, 68.9), (50.1, 53.0)),
    "elmo-ci": ((65.9, 67.3), (46.0, 47.6)),
    "bert": ((54.6, 57.8), (44.5, 45.2)),
    "diora": ((72.7, 76.2), (55.2, 56.3)),
    "diora-cb": ((73.2, 75.7), (54.5, 56.6)),
    "diora-cb-scores": ((74.9, 76.7), (53.9, 55.1)),
}
TABLES = {1: _TABLE_1, 2: _TABLE_2}
PARSERS = ("diora", "diora-cb", "diora-cb-scores")
_FIGURE_3 = ("diora-cb", "diora")
_SENTENCES = {1: {"split": "test"}, 2: {"split": "all", "setting": "max10"}}
# The models that can stand beside a row of the paper. Of those that ran, the first pattern's do.
_COUNTERPARTS = {
    "bert": [r"(.*/)?bert-[^/]*"],
    **dict.fromkeys(PARSERS, ["appendix", "(?!distilled$).*"]),
}


def is_wsj(data: Dataset) -> bool:
    """The paper's figures say nothing of another treebank, even one whose files end in `.ptb`."""
    clues = {data.name, *(line["record"].provenance.get("data_split", "") for line in data.stored)}
    return any(re.search(r"wsj|^ptb|penn.treebank|\b02-21\.", clue, re.IGNORECASE) for clue in clues)


def comparison(data: Dataset, number: int, trees: str = "gold", **changes: str) -> Standings | None:
    """The clustering that one of the paper's tables reports for a kind of tree."""
    binarize = "right" if trees == "gold" else ""
    return data.find("cluster", trees=trees, binarize=binarize, **_SENTENCES[number], **changes)


def lines(data: Dataset, number: int) -> list[Line]:
    """A table's lines: bounds, encoders in the paper's order, further variants, controls.

    Each has our line for `gold` and for `induced` trees, and the paper's figures as `quoted`.
    """
    found: dict[tuple[object, ...], Line] = {}
    changes = dict.fromkeys((one.setup.projection, one.setup.scaling) for one in data.standings)
    for (projection, scaling), trees in product(changes, TREES):
        if one := comparison(data, number, trees, projection=projection, scaling=scaling):
            plain = projection == scaling == "none"
            for line in (*(one.lines if plain else one.rivals), *one.changes):
                beyond = line["grid"] != one.grid or not (plain or in_paper_grid(line["row"]))
                part = line["kind"] if plain and not beyond else "further"
                key = line["name"], projection, scaling, beyond
                found.setdefault(key, Line(line, part=part, beyond=beyond))[trees] = Line(line, beyond=beyond)
    table = list(found.values())
    for encoder, figures in TABLES[number].items() if table and is_wsj(data) else ():
        own = [line for line in table if line["encoder"] == encoder and line["part"] != "further"]
        patterns = _COUNTERPARTS.get(encoder, [".*"])
        ran = [line for line in own if line["ok"] and in_paper_grid(line["row"])] or [
            line for line in own if not line["ok"]
        ]
        alike = ([line for line in ran if re.fullmatch(pattern, line["model"])] for pattern in patterns)
        if not (beside := next(filter(None, alike), None)):
            row = Row("", "", encoder)
            beside = [Line(asdict(row), name=names([row])[encoder, ""], kind=kind(row), part=kind(row))]
            table += beside
        for line in beside:
            line["quoted"] = dict(zip(TREES, figures, strict=True))
    parts, order = ["bound", "encoder", "further", "control"], list(TABLES[number])
    return sorted(
        table, key=lambda own: (parts.index(own["part"]), [*order, own["encoder"]].index(own["encoder"]))
    )


def described(data: Dataset, number: int) -> list[Line]:
    """The encoders of a table whose clusters are described. The one in the paper's Figure 3 comes first."""
    rivals = one.rivals if (one := comparison(data, number)) else []
    own = [line for line in rivals if line["kind"] == "encoder" and line["record"].details.get("clusters")]
    return sorted(own, key=lambda line: [*_FIGURE_3, line["encoder"]].index(line["encoder"]))


def at_same_width(data: Dataset) -> Iterator[tuple[Line, Line]]:
    """The code scores on test, with each other encoder after PCA to their width and their `gap` over it."""
    plain = comparison(data, 1)
    for line in (line for line in (plain.rivals if plain else []) if line["encoder"] == CODE_SCORES):
        if reduced := comparison(data, 1, projection=f"pca-{line['dim']}"):
            others = {other["row"]: other for other in reduced.rivals if other["encoder"] != CODE_SCORES}
            for gap in gaps((line["record"], other["record"]) for other in others.values()):
                yield line, Line(others[gap.second.row], gap=gap)
