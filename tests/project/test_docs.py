import argparse
import doctest
import pkgutil
import re
import shlex
from importlib import import_module
from pathlib import Path

import pytest

from tests.conftest import TREEBANK

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_documented_commands_take_the_documented_flags():
    text = "\n".join(block for page in PAGES for block in blocks(page, "sh")).replace("\\\n", " ")
    lines = re.findall(r"(?:phrase-probe |-m probing\.)([a-z]+)([^|<>;\n]*)", text)
    assert len(lines) > 20
    for name, flags in lines:
        parser = argparse.ArgumentParser(prog=name + flags)
        import_module(f"probing.{name}").add_arguments(parser)
        plain = re.sub(r"\$\w+", "1", re.sub(r'"\$\{\w+\[@\]\}"', "", flags))
        parser.parse_args(shlex.split(plain.removesuffix('"' * (plain.count('"') % 2)), comments=True))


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
