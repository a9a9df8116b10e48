import json

from narrowcast.cli import main


def run(capsys, line):
    """A command's status, and all that it printed: parsed, if it was asked for JSON."""
    status, printed = main(line.split()), "".join(capsys.readouterr())
    return status, json.loads(printed) if "--json" in line and status < 2 else printed
