"""`narrowcast calibrate`."""

from narrowcast.cli import shared
from narrowcast.cli.parser import Command, Flag, Positional
from narrowcast.commands.calibrate import calibrate

COMMAND = Command(
    calibrate,
    "Measure on some text which columns of a model's weights matter, for quantize --importance.",
    [
        Positional("model", "MODEL", "A model folder, with its tokenizer."),
        Positional("text", "TEXT", "A UTF-8 file of text like that which the model will see."),
        Positional("target", "OUT", "A .safetensors file."),
        Flag("tokens", "N", "How much of the text to use. By default 16384.", int),
        shared.OVERWRITE,
    ],
)
