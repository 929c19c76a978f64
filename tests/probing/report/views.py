"""Ways to look at the report of some records."""

from probing.report.answer import datasets, winner
from probing.report.outline import REPORT, headline_text, outline
from probing.report.table import Figure, Table, walk
from probing.report.wording import DatasetView
from probing.statistics.comparisons import Results


def said(records):
    return " ".join(headline_text(Results(records)).split())


def winners(records):
    """For each main comparison, the name of the encoder that the answer calls best, or None."""
    (data,) = datasets(Results(records))
    return [(best := winner(data, comparison)) and best.name for comparison in data.asked.values()]


def in_order(text, *facts):
    return all(fact in text for fact in facts) and sorted(facts, key=text.index) == list(facts)


def named(records):
    """The tables and figures, by their names without the dataset's."""
    blocks = walk(outline(Results(records), REPORT))
    return {block.name.partition("_")[2]: block for block in blocks if isinstance(block, Table | Figure)}


def built(section, records, kind=str):
    """The blocks of one kind that a section makes of the records of one dataset."""
    blocks = section(DatasetView(records[0].row.dataset, Results(records)))
    return [block for block in blocks if block and isinstance(block, kind)]


def lines(table):
    return {row[0]: row[1:] for row in table.rows}


def cells(table, name):
    return dict(zip((column.heading for column in table.columns[1:]), lines(table)[name], strict=True))
