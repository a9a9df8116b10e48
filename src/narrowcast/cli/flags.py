"""The spelling of options on the command line."""

import shlex
from collections.abc import Mapping, Sequence

from narrowcast.advice import Spelling


def flag(keyword: str) -> str:
    """
    >>> flag("allow_underflow"), flag("from_"), flag("k")
    ('--allow-underflow', '--from', '-k')
    """
    return f"{'-' if len(keyword) == 1 else '--'}{keyword.rstrip('_').replace('_', '-')}"


class FlagSpelling(Spelling):
    def option(self, name: str, value: object) -> str:
        spelled = flag(("no_" if value is False else "") + self.renamed.get(name, name))
        if value is None or isinstance(value, bool):
            return spelled
        text = ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
        return f"{spelled} {shlex.quote(text)}"

    def command(self, name: str) -> str:
        return f"narrowcast {name}"

    def call(self, name: str, options: Sequence[str]) -> str:
        return " ".join([name, *options])

    def command_line(self, name: str, files: Sequence[str], options: Mapping[str, object]) -> str:
        paths = (f"./{file}" if file.startswith("-") else file for file in files)
        flags = (
            self.option(keyword, each)
            for keyword, value in options.items()
            for each in (value if isinstance(value, list) else [value])
        )
        return " ".join([self.command(name), shlex.join(paths), *flags])
