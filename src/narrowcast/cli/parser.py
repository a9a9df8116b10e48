"""A command's signature is its command line: this turns one into an `argparse` parser.

Typer does the same, but importing it takes longer than all the rest of a small conversion.
"""

import argparse
import inspect
from collections.abc import Callable, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, NoReturn, Union, get_args, get_origin

from narrowcast.errors import Error


class Argument:
    """Annotates a parameter that is given by its place."""

    def __init__(self, *, metavar: str | None = None, help: str = "") -> None:
        self.metavar, self.help = metavar, help


class Option(Argument):
    """Annotates one that is given by a flag, by default its own name. A `list` may be repeated."""

    def __init__(self, flag: str = "", *, metavar: str | None = None, help: str = "") -> None:
        super().__init__(metavar=metavar, help=help)
        self.flag = flag


class Parser(argparse.ArgumentParser):
    def __init__(self, name: str, command: Callable[..., object]) -> None:
        super().__init__(f"narrowcast {name}", description=command.__doc__, allow_abbrev=False)
        self._takes_value: set[str] = set()
        for parameter in inspect.signature(command, eval_str=True).parameters.values():
            self._add(parameter)

    def parse(self, words: Sequence[str]) -> dict[str, Any]:
        """The command's keyword arguments."""
        joined: list[str] = []
        for word in words:
            # argparse would take the value in `--shape -1,128` for another option.
            if joined and joined[-1] in self._takes_value and not word.startswith("--"):
                joined[-1] += f"={word}"
            else:
                joined.append(word)
        found, extra = self.parse_known_args(joined)
        if unknown := [word for word in extra if word.startswith("-")]:
            self._refuse_option(unknown[0].partition("=")[0])
        if extra:
            raise Error(
                f"{self.prog} got too many arguments, such as {extra[0]!r}.\n"
                "To join shards, give their folder or a quoted pattern, as in 'part_*.fbin'."
            )
        return vars(found)

    def error(self, message: str) -> NoReturn:
        raise Error(f"{self.prog}: {message}.\nSee {self.prog} --help.")

    def _refuse_option(self, flag: str) -> NoReturn:
        import difflib

        near = difflib.get_close_matches(flag, self._option_string_actions, 1)
        self.error(f"there is no option {flag}" + (f", but there is {near[0]}" if near else ""))

    def _add(self, parameter: inspect.Parameter) -> None:
        assert get_origin(parameter.annotation) is Annotated, parameter
        kind, about = get_args(parameter.annotation)
        if get_origin(kind) in (Union, UnionType):
            (kind,) = set(get_args(kind)) - {NoneType}
        is_list, is_required = get_origin(kind) is list, parameter.default is parameter.empty
        settings: dict[str, Any] = {"help": about.help.replace("%", "%%")}
        settings |= {} if is_required else {"default": parameter.default}
        if kind is not bool:
            settings |= {"type": get_args(kind)[0] if is_list else kind, "metavar": about.metavar}
        if not isinstance(about, Option):
            count = ("+" if is_required else "*") if is_list else None if is_required else "?"
            self.add_argument(parameter.name, nargs=count, **settings)
            return
        flag = about.flag or f"--{parameter.name.replace('_', '-')}"
        action = "store_true" if kind is bool else "append" if is_list else "store"
        self.add_argument(
            flag, dest=parameter.name, action=action, required=is_required, **settings
        )
        if kind is not bool:
            self._takes_value.add(flag)
