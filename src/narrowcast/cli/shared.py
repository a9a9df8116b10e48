"""The arguments and flags that several commands share."""

from narrowcast.cli.parser import Flag, Positional
from narrowcast.codec.rounding import ROUNDINGS

IN = Positional("source", "IN", "A file, a folder, or a quoted pattern of shards.")
OUT = Positional("target", "OUT", "Its suffix gives the format.")
FILE = Positional("path", "FILE", IN.help)

OVERWRITE = Flag("overwrite", "", "Replace the output if it exists.")
CLUSTER = Flag("cluster", "ADDRESS", "A Dask scheduler, whose workers do the work.")
ROUNDING = Flag("rounding", "RULE", f"One of {', '.join(ROUNDINGS)}.")
SEED = Flag("seed", "N", "The seed of the random numbers.", int)

STREAMING = (
    Flag("normalize", "", "First scale each row to length 1."),
    Flag("allow_underflow", "", "Go on even if most values round to zero."),
    Flag("ids", "FILE", "Write a table's ids to FILE, or put those of FILE into a table."),
    Flag("id_column", "NAME", "The column of ids, if that is unclear."),
    Flag("out_format", "SUFFIX", "OUT's format, as in jsonl, whatever its suffix says."),
    OVERWRITE,
    CLUSTER,
)

READING = (
    Flag("format", "SUFFIX", "The input's format, as in glove, whatever its suffix says."),
    Flag("from_", "TYPE", "The input's type, if the file does not name it."),
    Flag("shape", "SIZES", "The input's shape, as in -1,128."),
    Flag("name", "NAME", "Read only this array. May be repeated.", repeats=True),
    Flag("include", "PATTERN", "Work only on tensors that match.", repeats=True),
    Flag("exclude", "PATTERN", "Leave tensors that match as they are.", repeats=True),
    Flag("rows", "A:B", "Read only rows A up to B, counted from 0."),
    Flag("salvage", "", "Keep the whole rows of a cut file."),
    Flag("header", "N", "Text: the number of lines before the data.", int),
    Flag("columns", "A:B", "Keep only columns A up to B of each vector, or those fields of text."),
    Flag("decimal", "MARK", "Text: the decimal mark, . or ,"),
    Flag("delimiter", "MARK", "Text: one of , ; | : tab space."),
)
