"""`narrowcast recall`."""

from narrowcast.cli.parser import Command, Flag, Positional
from narrowcast.commands.recall import recall_files

COMMAND = Command(
    recall_files,
    "Say what share of the true neighbours a search found.",
    [
        Positional("found", "FOUND", "A row of ids for each query, nearest first."),
        Positional("truth", "TRUTH", "The ground truth. If it has distances, ties are credited."),
        Flag("k", "K", "How many of each row count. By default all of FOUND's.", int),
    ],
)
