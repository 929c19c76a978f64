import doctest
import pkgutil
import re
from importlib import import_module

import pytest

from tests.conftest import TREEBANK
from tests.project.pages import PAGES, ROOT, blocks, commands


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        assert (target := page.parent / (file or page.name)).exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles], file


def test_documented_commands_take_the_documented_flags():
    assert len([command for page in PAGES for command in commands(page)]) > 20


def test_the_example_encoder_works(command, tmp_path, monkeypatch):
    source, call = blocks(ROOT / "docs" / "models.md", "python")[:2]
    assert len(source.splitlines()) < 20
    (tmp_path / "trigrams.py").write_text(source)
    (tmp_path / "trees").symlink_to(TREEBANK)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    assert command("run", "--encoder", "trigrams:Trigrams", "--data", "trees")[0] == 0
    exec(call, names := {})
    encoder, majority = names["frame"].test_accuracy
    assert encoder > majority


@pytest.mark.parametrize("package", ["baselines", "diora_model", "probing"])
def test_docstring_examples(package):
    names = [module.name for module in pkgutil.walk_packages([str(ROOT / package)], f"{package}.")]
    results = [doctest.testmod(import_module(name), verbose=False) for name in names]
    assert sum(result.attempted for result in results) and not sum(result.failed for result in results)
