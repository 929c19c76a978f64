"""`report.html`: one page that needs no other file and no network."""

from __future__ import annotations

import base64
from collections.abc import Mapping, Sequence
from importlib.resources import files

from jinja2 import Environment, FunctionLoader, StrictUndefined

from probing.report.content.blocks import Section
from probing.report.table import Strong


def render(datasets: Sequence[Section], pictures: Mapping[str, bytes]) -> str:
    """The page, with each figure's PNG, found in `pictures` by its name, inside it."""
    environment = Environment(
        loader=FunctionLoader(lambda name: files(__name__).joinpath(name).read_text("utf-8")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.tests["strong"] = lambda cell: isinstance(cell, Strong)
    encoded = {name: base64.b64encode(png).decode() for name, png in pictures.items()}
    return environment.get_template("report.html").render(datasets=datasets, pictures=encoded)
