"""Values alone, with no header."""

from collections.abc import Mapping

from narrowcast.advice import option
from narrowcast.errors import Error
from narrowcast.files.arrays import UNNAMED, DenseArray, Spec, fitted_shape
from narrowcast.files.formats import Backend, Metadata, diagnosis
from narrowcast.files.io.drafts import Draft, Slot
from narrowcast.files.io.input import Input
from narrowcast.files.messages import Loss
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.source import Source


def read(file: Input, options: ReadOptions) -> Source:
    if options.dtype is None or options.shape is None:
        example = f"{option('from_', 'float32')} and {option('shape', '-1,128')}"
        raise Error(f"a raw file needs its type and shape, as in {example}.")
    if -1 not in options.shape:
        file.check_not_far_past(Spec(tuple(options.shape), options.dtype).nbytes)
    spec = Spec(fitted_shape(options.shape, file.size * 8 // options.dtype.bits), options.dtype)
    notes: list[str] = []
    if options.salvage and spec.nbytes < file.size and options.shape[0] == -1:
        notes = [Loss(f"{file.path} is cut short: kept its {spec.shape[0]:,} whole rows.")]
    elif options.salvage and spec.nbytes > file.size:
        spec, notes = diagnosis.check_size(file, 0, spec, options)
    elif spec.nbytes != file.size:
        raise Error(
            f"{spec} takes {spec.nbytes:,} bytes, but the file has {file.size:,}.\n"
            f"Check {option('from_')} and {option('shape')}. {diagnosis.salvage_hint()}"
        )
    return Source.of(file, {UNNAMED: DenseArray(spec.shape, spec.dtype, file, 0)}, notes)


def lay_out(draft: Draft, specs: Mapping[str, Spec], metadata: Metadata) -> Mapping[str, Slot]:
    return draft.lay_out(b"", specs)


BACKEND = Backend(read, lay_out)
