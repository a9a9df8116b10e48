"""The command line: options and printing, with no logic.

Each command is the function `command` in the module of its name. Only the one that is asked for
is imported, so that a short run starts quickly.
"""

import importlib
import os
import signal
import sys
import threading
from collections.abc import Sequence
from typing import Any

import narrowcast
from narrowcast.cli.printing import complain, explain

COMMANDS = ("convert", "quantize", "info")
REFUSED, INTERRUPTED = 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status. A command may return 1 for a failed verdict."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if arguments == ["--version"]:
        print(f"narrowcast {narrowcast.__version__}")
        return 0
    _stop_cleanly_when_terminated()
    try:
        status = _run(arguments or ["--help"])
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


def _run(arguments: list[str]) -> int:
    import typer

    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.callback(help=narrowcast.__doc__)(lambda: None)
    for name in arguments[:1] if arguments[0] in COMMANDS else COMMANDS:
        app.command(name)(importlib.import_module(f"{__name__}.{name}").command)
    group: Any = typer.main.get_command(app)
    try:
        with group.make_context(
            "narrowcast", arguments, help_option_names=["-h", "--help"]
        ) as context:
            return int(group.invoke(context) or 0)
    except typer.Exit as done:
        return int(done.exit_code)


def _stop_cleanly_when_terminated() -> None:
    """A scheduler's SIGTERM or a closed terminal then removes temporary files, as Ctrl-C does."""
    if threading.current_thread() is threading.main_thread():
        for name in ("SIGTERM", "SIGHUP"):
            if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) is signal.SIG_DFL:
                signal.signal(getattr(signal, name), signal.default_int_handler)
