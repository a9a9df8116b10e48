"""`narrowcast neighbors`."""

from narrowcast.cli import shared
from narrowcast.cli.parser import Command, Flag, Positional
from narrowcast.commands.neighbors import neighbors_file
from narrowcast.search.metrics import METRICS

COMMAND = Command(
    neighbors_file,
    "Find each query's exact nearest neighbours, and write them as ground truth.",
    [
        Positional("base", "BASE", shared.IN.help),
        Positional("queries", "QUERIES", "The same. Leave it out with --holdout."),
        Positional(
            "target", "OUT", ".bin (DiskANN), .ivecs, .ibin, .npz or .hdf5 (ann-benchmarks)."
        ),
        Flag("k", "K", "The neighbours of each query. By default 100.", int),
        Flag("metric", "M", f"One of {', '.join(METRICS)}. By default the file's own, or l2."),
        Flag("holdout", "N", "Draw N queries from the base, and write that split too.", int),
        Flag("seed", "S", "The seed of --holdout. By default 0.", int),
        Flag("query_name", "NAME", "The array of QUERIES. --name and --rows are for BASE."),
        shared.OVERWRITE,
        shared.CLUSTER,
        *shared.READING,
    ],
)
