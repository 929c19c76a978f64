"""The README and the docs, and the examples in them."""

import argparse
import re
import shlex
from importlib import import_module
from pathlib import Path

from probing.cli.main import parse_flags

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The examples of the last release's pages, which must keep working.
RELEASED_PAGES = sorted((ROOT / "tests" / "data" / "release-0.2" / "docs").glob("*.md"))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def commands(page):
    """Each of our commands in the page's shell blocks, as its module and its parsed flags."""
    text = "\n".join(blocks(page, "sh")).replace("\\\n", " ")
    for name, words in re.findall(r"^(\w+)=\((.*?)\)", text, re.MULTILINE | re.DOTALL):
        text = text.replace(f'"${{{name}[@]}}"', " ".join(words.split()))
    text = text.replace("./run_all.sh --suite", "phrase-probe suite")
    text = re.sub(r"\./run_all\.sh(?! --test| --setup)", "phrase-probe compare", text)
    for name, flags in re.findall(r"(?:phrase-probe |-m probing\.)([a-z][a-z_-]*)([^|<>;#\n]*)", text):
        module, parser = (
            import_module(f"probing.{name}".replace("-", "_")),
            argparse.ArgumentParser(prog=name),
        )
        module.add_arguments(parser)
        plain = flags.removesuffix('"' * (flags.count('"') % 2))
        for line in dict.fromkeys(plain.replace("$codes", codes) for codes in ("0", "70")):
            yield module, parse_flags(parser, shlex.split(line))
