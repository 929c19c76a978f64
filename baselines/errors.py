"""Errors whose message is written for the user, so that commands print them without a traceback."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """Invalid input: a bad name, file or flag."""


class Unavailable(UserError):
    """Something that cannot be obtained here, such as weights that do not download.

    A sweep turns it into a `not run: <reason>` row and prints the remedy at its end.
    """

    def __init__(self, reason: str, remedy: str = "") -> None:
        super().__init__(reason, remedy)
        self.reason = reason
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.reason}. {self.remedy}" if self.remedy else self.reason


class Inapplicable(Unavailable):
    """A variant that the model cannot give, whatever the user does: `max+cls+eos` on GPT-2, for one."""


class EncoderError(UserError):
    """An encoder gave something other than one finite vector for each span."""


class UnusableFolder(UserError):
    """A folder that cannot take a training run. `flag` is the option that names the folder."""

    def __init__(self, cause: str, flag: str = "--out") -> None:
        super().__init__(f"{cause}. Give another {flag}")
        self.cause = cause


class TrainingStopped(UserError):
    """A training step diverged or ran out of memory. `cause` names the step and the fault."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(f"{cause}. {remedy}")
        self.cause = cause


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a mistyped name, with its near misses.

    >>> print(unknown_name("pooling", "maks", ["max", "avg"]))
    unknown pooling 'maks'. Did you mean max? Choose from: max, avg
    """
    choices = list(known)
    near = get_close_matches(name.lower(), choices, n=3, cutoff=0.55)
    hint = f" Did you mean {' or '.join(near)}?" if near else ""
    return UserError(f"unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}")


def newer_format(path: object, version: object) -> UserError:
    """The error for a stored file whose format this release does not know yet."""
    return UserError(f"{path} has format {version}, from a newer phrase-probe; upgrade to read it")
