"""The command line: it only parses and prints.

The module of each command's name declares its flags as `COMMAND`. Only the one that is asked for
is imported, so that a short run starts quickly.
"""

import atexit
import gc
import importlib
import os
import re
import signal
import sys
import warnings
from collections.abc import Callable, Sequence

import narrowcast
from narrowcast.advice import spelled_by
from narrowcast.cli.flags import FlagSpelling
from narrowcast.cli.parser import Command, Parser
from narrowcast.cli.printing import as_json, complain, explain, progress_bar, say
from narrowcast.errors import FillWarning, check_choice

COMMANDS = (
    "convert",
    "quantize",
    "info",
    "compare",
    "survey",
    "neighbors",
    "recall",
    "calibrate",
    "random",
    "conv",
    "bench",
    "testcase",
)
FAILED, REFUSED, INTERRUPTED = 1, 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status."""
    words = sys.argv[1:] if arguments is None else arguments
    if arguments is None:
        _take_over_process()
    try:
        with (
            spelled_by(FlagSpelling()),
            warnings.catch_warnings(action="ignore", category=FillWarning),
        ):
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
        complain(_without_secrets(explain(error), words))
        return REFUSED
    return status


def _run(name: str, *words: str) -> int:
    if name == "--version":
        say(f"narrowcast {narrowcast.__version__}")
        return 0
    if name in ("-h", "--help"):
        say(f"usage: narrowcast COMMAND [--help] ...\n\n{narrowcast.__doc__}\n")
        say("\n".join(f"  {each:11}{declared(each).summary}" for each in COMMANDS))
        return 0
    command = declared(check_choice("The command", name, COMMANDS))
    try:
        keywords = Parser(name, command).parse(words)
    except SystemExit:  # It has printed its help.
        return 0
    views: dict[str, Callable[[object], str]] = {"text": str, "json": as_json, **command.views}
    view = views[keywords.pop("view", "text")]
    with progress_bar() as progress:
        if "progress" in command.parameters:
            keywords["progress"] = progress
        record = command.function(**keywords)
    say(view(record).rstrip("\n"))
    for failure in getattr(record, "failures", ()):
        complain(failure)
    return 0 if getattr(record, "ok", True) or getattr(record, "is_report", False) else FAILED


def _without_secrets(message: str, words: Sequence[str]) -> str:
    """An address that stands where no input does may be quoted back as it was typed."""
    for word in words:
        if found := re.search(r"\w+://.*[@?].*", word, re.DOTALL):
            message = message.replace(found[0], "an address")
    return message


def declared(name: str) -> Command:
    command: Command = importlib.import_module(f"{__name__}.{name}").COMMAND
    return command


def _take_over_process() -> None:
    # A job scheduler's SIGTERM, or a closed terminal, then removes temporary files as Ctrl-C does.
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) is signal.SIG_DFL:
            signal.signal(getattr(signal, name), signal.default_int_handler)
    # NumPy's BLAS starts threads that spin for 0.1 s, on the cores that the command needs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")  # 2^20 cycles.
    # Imports make little garbage, so looking for it then, and again at exit, only costs time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
