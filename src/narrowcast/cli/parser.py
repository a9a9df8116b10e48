"""From a command's declared arguments and flags to the keywords of its function.

It stands on argparse, since importing Typer takes longer than all the rest of a small conversion.
"""

import argparse
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from narrowcast.cli.flags import flag
from narrowcast.errors import Error


@dataclass(frozen=True)
class Flag:
    """The function's `keyword` as a `--flag`. One with no `metavar` is a switch."""

    keyword: str
    metavar: str
    help: str
    kind: Callable[[str], object] = str
    repeats: bool = False


class Positional(Flag):
    """A keyword that is given by its place."""


class Toggle(Flag):
    """A switch that `--no-` turns off, for a keyword whose default depends on the others."""


@dataclass(frozen=True)
class Command:
    """Only what was typed is passed to `function`, so the defaults are its own.

    It returns a record that prints as its report. If the record has `ok`, that is the exit status,
    unless the record `is_report`.
    """

    function: Callable[..., object]
    summary: str
    options: Sequence[Flag]
    views: Mapping[str, Callable[[Any], str]] = field(default_factory=dict)
    """Other ways to print the record, each chosen by a switch of its name, as JSON is."""

    @property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters


class Parser(argparse.ArgumentParser):
    def __init__(self, name: str, command: Command) -> None:
        super().__init__(
            f"narrowcast {name}",
            description=command.summary,
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,
        )
        self._options, parameters = command.options, command.parameters
        for each in command.options:
            known = parameters.get(each.keyword)
            self._add(each, is_required=known is not None and known.default is known.empty)
        views = self.add_mutually_exclusive_group()
        for view in ("json", *command.views):
            help = f"Print the report as {view.upper()}."
            views.add_argument(flag(view), dest="view", action="store_const", const=view, help=help)

    def parse(self, words: Sequence[str]) -> dict[str, Any]:
        """The keywords for the function, and `view` if one was chosen. Flags may stand anywhere."""
        takes_value = {flag(each.keyword) for each in self._options if each.metavar}
        joined: list[str] = []
        for word in words:
            # argparse would take the value in `--shape -1,128` for another flag.
            if joined and joined[-1] in takes_value and not word.startswith("--"):
                joined[-1] += f"={word}"
            else:
                joined.append(word)
        found, extra = self.parse_known_intermixed_args(joined)
        if unknown := [word for word in extra if word.startswith("-")]:
            self._refuse_flag(unknown[0].partition("=")[0])
        if extra:
            raise Error(
                f"{self.prog} got too many arguments, such as {extra[0]!r}.\n"
                "To join shards, give their folder or a quoted pattern, as in 'part_*.fbin'."
            )
        return {keyword: value for keyword, value in vars(found).items() if value not in (None, [])}

    def error(self, message: str) -> NoReturn:
        raise Error(f"{self.prog}: {message}.\nSee {self.prog} --help.")

    def _refuse_flag(self, typed: str) -> NoReturn:
        import difflib

        near = difflib.get_close_matches(typed, self._option_string_actions, 1)
        self.error(f"there is no option {typed}" + (f", but there is {near[0]}" if near else ""))

    def _add(self, option: Flag, *, is_required: bool) -> None:
        settings: dict[str, Any] = {"help": option.help.replace("%", "%%")}
        if option.metavar:
            settings |= {"type": option.kind, "metavar": option.metavar}
        if isinstance(option, Positional):
            one, several = (None, "+") if is_required else ("?", "*")
            count = several if option.repeats else one
            self.add_argument(option.keyword, nargs=count, default=None, **settings)
        elif isinstance(option, Toggle):
            self.add_argument(
                flag(option.keyword), action=argparse.BooleanOptionalAction, **settings
            )
        else:
            action = "append" if option.repeats else "store" if option.metavar else "store_true"
            settings |= {"dest": option.keyword, "action": action, "required": is_required}
            self.add_argument(flag(option.keyword), **settings)
