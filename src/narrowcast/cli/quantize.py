"""`narrowcast quantize`."""

from narrowcast.cli import shared
from narrowcast.cli.parser import Command, Flag, Toggle
from narrowcast.commands.quantize import quantize_file
from narrowcast.models.presets import PRESETS
from narrowcast.quantization import MODES, RECIPES, SCALE_RULES

COMMAND = Command(
    quantize_file,
    "Quantize a file, and store the scales with it.",
    [
        shared.IN,
        shared.OUT,
        Flag(
            "to",
            "TYPE",
            f"A type (int8), a GGUF mix (q4_k_m), or: {', '.join(RECIPES)}. "
            f"For a model folder, a scheme: {', '.join(PRESETS)}.",
        ),
        Flag("axis", "A", "A scale for each index of this axis; 0 is rows.", int),
        Flag("block", "N", "A scale for each block, such as 32, or tile, such as 128,128."),
        Flag("mode", "M", f"One of {', '.join(MODES)}."),
        Flag("percentile", "P", "Clip what lies beyond this percentile, such as 99.9.", float),
        Flag("scale", "S", "Use this scale.", float),
        Flag("zero_point", "Z", "Use this zero point.", float),
        Flag("center", "", "Subtract the mean row, after any normalizing. Search these by L2."),
        Flag("like", "FILE", "Do as was done to this base. Its file of scales is enough."),
        shared.ROUNDING,
        Flag("scale_rule", "R", f"For MX recipes: one of {', '.join(SCALE_RULES)}."),
        shared.SEED,
        Toggle("search", "", "Search for the scales with the least error, or do not."),
        Flag("importance", "FILE", "Search, and weight each column's error as this file says."),
        Flag("scale_dtype", "TYPE", "Store the scales as float16 or bfloat16."),
        Flag("metric", "M", "How a vector file will be searched: l2, dot, cosine or none."),
        Flag("allow_clipping", "", "Go on even if given scales clip most values."),
        *shared.STREAMING,
        *shared.READING,
    ],
)
