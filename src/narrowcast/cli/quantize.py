"""`narrowcast quantize`."""

from typing import Annotated, Any

from narrowcast.cli import options
from narrowcast.cli.parser import Option
from narrowcast.cli.printing import progress_bar, report
from narrowcast.commands.loading import quantize_file
from narrowcast.files.read_options import ReadKeywords, parse_sizes
from narrowcast.quantization.recipes import MODES, RECIPES, SCALE_RULES

_TO_HELP = f"A type, such as int8, or a recipe: {', '.join(RECIPES)}."
_METRIC_HELP = "How a vector file will be searched: l2, dot, cosine, or none if it will not."


@options.reads_files
def command(
    source: options.Input,
    target: options.Output,
    *,
    to: Annotated[str | None, Option(metavar="TYPE", help=_TO_HELP)] = None,
    axis: Annotated[
        int | None, Option(metavar="A", help="A scale for each index; 0: rows.")
    ] = None,
    block: Annotated[
        str | None, Option(metavar="N", help="A scale for each 32, or 128,128.")
    ] = None,
    mode: Annotated[str | None, Option(metavar="M", help=f"One of {', '.join(MODES)}.")] = None,
    percentile: Annotated[float | None, Option(metavar="P", help="Clip what is beyond.")] = None,
    scale: Annotated[float | None, Option(metavar="S", help="Use this scale.")] = None,
    zero_point: Annotated[float | None, Option(metavar="Z", help="Use this zero point.")] = None,
    like: Annotated[str | None, Option(metavar="FILE", help="Do as was done to this base.")] = None,
    rounding: options.Rounding = None,
    scale_rule: Annotated[
        str, Option(metavar="R", help=f"MX: {', '.join(SCALE_RULES)}.")
    ] = "floor",
    seed: options.Seed = None,
    normalize: options.Normalize = False,
    metric: Annotated[str | None, Option(metavar="M", help=_METRIC_HELP)] = None,
    allow_underflow: options.AllowUnderflow = False,
    overwrite: options.Overwrite = False,
    cluster: options.Cluster = None,
    as_json: options.Json = False,
    reading: ReadKeywords,
) -> None:
    """Quantize a file, and store the scales with it."""
    sides = None if block is None else parse_sizes("--block", block)
    chosen: dict[str, Any] = {
        "block": sides[0] if sides and len(sides) == 1 else sides,
        "mode": mode,
        "rounding": rounding or "nearest_even",
        "scale_rule": scale_rule,
        "metric": metric,
    }
    with progress_bar() as progress:
        summary = quantize_file(
            source,
            target,
            to=to,
            axis=axis,
            percentile=percentile,
            scale=scale,
            zero_point=zero_point,
            like=like,
            seed=seed,
            normalize=normalize,
            allow_underflow=allow_underflow,
            overwrite=overwrite,
            cluster=cluster,
            progress=progress,
            **chosen,
            **reading,
        )
    report(summary, as_json=as_json)
