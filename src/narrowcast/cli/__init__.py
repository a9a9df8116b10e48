"""The command line: options and printing, with no logic.

Each command is the function `command` in the module of its name. Only the one that is asked for
is imported, so that a short run starts quickly.
"""

import atexit
import gc
import importlib
import os
import signal
import sys
from collections.abc import Callable, Sequence

import narrowcast
from narrowcast.advice import spelled_by
from narrowcast.cli.flags import FlagSpelling
from narrowcast.cli.parser import Parser
from narrowcast.cli.printing import complain, explain, say
from narrowcast.errors import check_choice

COMMANDS = (
    "convert",
    "quantize",
    "info",
    "compare",
    "survey",
    "random",
    "conv",
    "bench",
    "testcase",
)
REFUSED, INTERRUPTED = 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status. A command may return 1 for a failed verdict."""
    words = sys.argv[1:] if arguments is None else arguments
    if arguments is None:
        _take_over_process()
    try:
        with spelled_by(FlagSpelling()):
            status = _run(*words or ["--help"])
        sys.stdout.flush()
    except KeyboardInterrupt:
        complain("Interrupted. No unfinished output was left.")
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Else exiting complains.
        return REFUSED
    except Exception as error:
        if os.environ.get("NARROWCAST_TRACEBACK"):
            raise
        complain(explain(error))
        return REFUSED
    return status


def _run(name: str, *words: str) -> int:
    if name == "--version":
        say(f"narrowcast {narrowcast.__version__}")
    elif name in ("-h", "--help"):
        say(f"usage: narrowcast COMMAND [--help] ...\n\n{narrowcast.__doc__}\n")
        for each in COMMANDS:
            say(f"  {each:10}{str(_command(each).__doc__).splitlines()[0]}")
    else:
        command = _command(check_choice("The command", name, COMMANDS))
        try:
            arguments = Parser(name, command).parse(words)
        except SystemExit:  # It has printed its help.
            return 0
        return command(**arguments) or 0
    return 0


def _command(name: str) -> Callable[..., int | None]:
    command: Callable[..., int | None] = importlib.import_module(f"{__name__}.{name}").command
    return command


def _take_over_process() -> None:
    # A job scheduler's SIGTERM, or a closed terminal, then removes temporary files as Ctrl-C does.
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) is signal.SIG_DFL:
            signal.signal(getattr(signal, name), signal.default_int_handler)
    # Imports make little garbage, so looking for it then, and again at exit, only costs time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
