"""`narrowcast info`."""

from narrowcast.cli import shared
from narrowcast.cli.parser import Command, Flag
from narrowcast.commands.info import info

COMMAND = Command(
    info,
    "Show the shapes, types and scales in a file.",
    [
        shared.FILE,
        Flag("stats", "", "Read the values, for their range, counts and row lengths."),
        *shared.READING,
    ],
)
