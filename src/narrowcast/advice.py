"""How a message names an option or a command: `rows=":400"` in Python, `--rows :400` in a shell.

Code below the front doors never writes either. It calls `option` and `command`, and the front door
through which the user came decides the spelling.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field

_FUNCTIONS = {"quantize": "quantize_file", "compare": "compare_files"}


@dataclass(frozen=True)
class Spelling:
    """Python's. `renamed` is for a function with its own name for an option or a command."""

    renamed: Mapping[str, str] = field(default_factory=dict)

    def option(self, name: str, value: object) -> str:
        return f"{self.renamed.get(name, name)}={'' if value is None else repr(value)}"

    def command(self, name: str) -> str:
        return f"nc.{self.renamed.get(name) or _FUNCTIONS.get(name, name)}"

    def call(self, name: str, options: Sequence[str]) -> str:
        return f"{self.command(name)}({', '.join(['...', *options])})"

    def command_line(self, name: str, files: Sequence[str], options: Mapping[str, object]) -> str:
        given = (self.option(keyword, value) for keyword, value in options.items())
        return f"{self.command(name)}({', '.join([*map(repr, files), *given])})"


_PYTHON = Spelling()
_spelling: ContextVar[Spelling] = ContextVar("spelling", default=_PYTHON)


def option(name: str, value: object = None) -> str:
    """The option that has the keyword `name`, with a `value` if the advice is to give that one.

    >>> option("rows"), option("from_", "uint8"), option("overwrite", True)
    ('rows=', "from_='uint8'", 'overwrite=True')
    """
    return _spelling.get().option(name, value)


def command(name: str) -> str:
    """
    >>> command("quantize")
    'nc.quantize_file'
    """
    return _spelling.get().command(name)


def call(name: str, **options: object) -> str:
    """A command with those of its options that are not None, and without its files.

    >>> call("convert", to="float16", scale=None)
    "nc.convert(..., to='float16')"
    """
    given = [option(keyword, value) for keyword, value in options.items() if value is not None]
    return _spelling.get().call(name, given)


def command_line(name: str, files: Sequence[str], /, **options: object) -> str:
    """A whole command, ready to run. A list is an option that is given once for each item.

    >>> command_line("quantize", ["a", "b"], to="w4a16", block=None, exclude=[])
    "nc.quantize_file('a', 'b', to='w4a16')"
    """
    given = {keyword: value for keyword, value in options.items() if value not in (None, [])}
    return _spelling.get().command_line(name, files, given)


def current_spelling() -> Spelling:
    return _spelling.get()


@contextlib.contextmanager
def spelled_by(spelling: Spelling) -> Iterator[None]:
    token = _spelling.set(spelling)
    try:
        yield
    finally:
        _spelling.reset(token)


def renaming(**renamed: str) -> contextlib.AbstractContextManager[None]:
    """Within it, Python's messages use these names, as `load` says `dtype` for `from_`."""
    current = _spelling.get()
    return spelled_by(Spelling(renamed) if type(current) is Spelling else current)
