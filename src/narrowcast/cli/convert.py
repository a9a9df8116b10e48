"""`narrowcast convert`."""

from typing import Annotated, Any

from narrowcast.cli import options
from narrowcast.cli.parser import Option
from narrowcast.cli.printing import progress_bar, report
from narrowcast.commands.loading import convert
from narrowcast.files.read_options import ReadKeywords

_OVERFLOW_HELP = "One of raise (the default), saturate, nonfinite, auto."


@options.reads_files
def command(
    source: options.Input,
    target: options.Output,
    *,
    to: Annotated[str | None, Option(metavar="TYPE", help="The type, unless OUT names it.")] = None,
    bias: Annotated[float | None, Option(metavar="B", help="Write (x - B) * S.")] = None,
    scale: Annotated[float | None, Option(metavar="S", help="Write (x - B) * S.")] = None,
    rounding: options.Rounding = None,
    overflow: Annotated[str | None, Option(metavar="RULE", help=_OVERFLOW_HELP)] = None,
    nan: Annotated[float | None, Option(metavar="V", help="Write V in place of NaN.")] = None,
    seed: options.Seed = None,
    normalize: options.Normalize = False,
    allow_underflow: options.AllowUnderflow = False,
    overwrite: options.Overwrite = False,
    cluster: options.Cluster = None,
    as_json: options.Json = False,
    reading: ReadKeywords,
) -> None:
    """Convert a file, shards or a model folder to another type or format."""
    rules: dict[str, Any] = {"rounding": rounding, "overflow": overflow, "nan": nan, "seed": seed}
    with progress_bar() as progress:
        summary = convert(
            source,
            target,
            to=to,
            bias=bias,
            scale=scale,
            normalize=normalize,
            allow_underflow=allow_underflow,
            overwrite=overwrite,
            cluster=cluster,
            progress=progress,
            **rules,
            **reading,
        )
    report(summary, as_json=as_json)
