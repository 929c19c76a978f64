"""The entry point: finds a command, parses its flags, and turns invalid input into a message and status 2."""

from __future__ import annotations

import argparse
import atexit
import errno
import gc
import io
import logging
import os
import shlex
import sys
from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, TextIO

from baselines.errors import UserError, unknown_name
from baselines.runtime.files import WriteGuard
from baselines.runtime.progress import start_clock
from probing import __version__
from probing.cli.commands import COMMANDS, arrange_help, overview

log = logging.getLogger(__name__)

PACKAGES = ("baselines", "diora_model", "probing")
# The arguments, of any command, that name something to read.
INPUTS = (
    *("data", "train", "dev", "test", "data_dir", "paths", "input", "among", "files", "text"),
    *("gold", "predicted", "params", "classifier", "names", "checkpoint", "given", "start"),
    *("model", "elmo", "diora", "diora_cb", "word_vectors"),
)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command that `argv` names, and return its exit status."""
    name, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("-h", "--help"):
        print(overview())
        return 0
    if name == "--version":
        print(f"phrase-probe {__version__}")
        return 0
    if name not in COMMANDS:
        print(f"error: {unknown_name('command', name, COMMANDS)}", file=sys.stderr)
        return 2
    command = import_module("probing." + name.replace("-", "_"))
    prog = f"phrase-probe {name}"
    return launch(command.__doc__, command.add_arguments, command.run, rest, prog, is_program=argv is None)


def parse_flags(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> argparse.Namespace:
    """The flags, with `flags_given` (the options not at their default) and `command_line` (as typed)."""
    args = parser.parse_args(argv)
    args.flags_given = {
        action.dest: action.option_strings[0]
        for action in parser._actions
        if action.option_strings and getattr(args, action.dest, action.default) != action.default
    }
    args.command_line = f"{parser.prog} {shlex.join(sys.argv[1:] if argv is None else argv)}".strip()
    return args


def launch(
    description: str | None,
    add_arguments: Callable[[argparse.ArgumentParser], None],
    run: Callable[[argparse.Namespace], int | None],
    argv: Sequence[str] | None = None,
    prog: str | None = None,
    is_program: bool = False,
) -> int:
    """Parse `argv`, call `run`, and return the exit status.

    Args:
        is_program: whether the process ends with the command, as it does without `argv`.
    """
    prog = prog or f"phrase-probe {Path(sys.argv[0]).stem.replace('_', '-')}"
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        prog, description=description, formatter_class=layout, allow_abbrev=False
    )
    add_arguments(parser)
    parser.add_argument(
        "--debug", action="store_true", help="show the traceback of every error, and the time of each batch"
    )
    if command := COMMANDS.get(prog.split()[-1]):  # Scripts and benchmarks start here too.
        arrange_help(parser, command)
    args = parse_flags(parser, argv)
    args.is_program = is_program or argv is None
    _set_up_output(args.debug)
    start_clock()
    # Huge pages spare torch most page faults in its large temporaries. It reads this at its first tensor.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # A corpus is millions of small tuples, which the default threshold has the collector visit over and over.
    gc.set_threshold(100_000)
    try:
        guard_from(args).check_stream(sys.stdout)
        status = run(args) or 0
        sys.stdout.flush()
        return status
    except UserError as error:
        return _fail(str(error))
    except BrokenPipeError:
        # The reader of the output, such as `head`, has had enough.
        discard(sys.stdout)
        return 0
    except OSError as error:
        prefix = f"{error.filename}: " if error.filename else ""
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return _fail(f"{prefix}the disk is full. Finished results are whole; make room and run again")
        return _fail(f"{prefix}{error.strerror or error}")
    except KeyboardInterrupt:
        log.info("\ninterrupted%s", ". The same command resumes" if command and command.resumes else "")
        return 130


def import_quickly(modules: Iterable[str], without: set[str]) -> None:
    """Import libraries for the rest of the process, as if some optional ones were not installed.

    Those can still be imported afterwards.
    """
    absent: dict[str, Any] = dict.fromkeys(without - sys.modules.keys())
    sys.modules.update(absent)  # None there is Python's way to make an import fail.
    gc.disable()
    try:
        for module in modules:
            import_module(module)
    finally:
        for name in absent:
            del sys.modules[name]
        # Their objects stay to the end, so no collection need visit them. At exit, that is true of all.
        gc.freeze()
        gc.enable()
    atexit.register(gc.freeze)


def inputs_from(args: argparse.Namespace) -> list[str | Path]:
    """Every input that a command's arguments name."""
    values = [getattr(args, name, None) for name in INPUTS]
    paths = [path for value in values for path in (value if isinstance(value, (list, tuple)) else [value])]
    return [path for path in paths if isinstance(path, (str, Path))]


def guard_from(args: argparse.Namespace, force: bool | None = None, flag: str = "--out") -> WriteGuard:
    """The guard of a command's output files, which knows its inputs."""
    return WriteGuard(inputs_from(args), force, flag)


def refuse_given(args: argparse.Namespace, names: Iterable[str], cause: str) -> None:
    """Refuse the first of these options that was given, since it would have no effect: `--FLAG cause`."""
    for name in names:
        if name in args.flags_given:
            raise UserError(f"{args.flags_given[name]} {cause}")


def discard(stream: TextIO) -> None:
    """Send all that is still written to a closed pipe nowhere, or Python would complain again at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _fail(message: str) -> int:
    log.debug("the error's traceback:", exc_info=True)
    log.error("%s", message)
    return 2


class _StandardError(logging.Handler):
    """Prints our own log lines above any progress bar. A closed pipe ends the lines, and not the work."""

    def __init__(self) -> None:
        super().__init__()
        self._warnings: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        """A file may be read several times in a run, and is warned of once."""
        if record.levelno != logging.WARNING:
            return True
        is_new = record.getMessage() not in self._warnings
        self._warnings.add(record.getMessage())
        return is_new

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        try:
            tqdm.write(prefix + self.format(record), file=sys.stderr)
        except BrokenPipeError:
            discard(sys.stderr)


def _set_up_output(debug: bool) -> None:
    """Write UTF-8 in any locale, and show what our packages log."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    for package in PACKAGES:
        logger = logging.getLogger(package)
        logger.setLevel(logging.DEBUG if debug else logging.INFO)
        logger.handlers = [_StandardError()]
