"""The survey of a model folder: what each scheme that loaders run would cost."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from narrowcast.advice import command, command_line, option
from narrowcast.codec.philox import seed_key
from narrowcast.codec.tally import Tally
from narrowcast.commands.survey import excerpt
from narrowcast.commands.survey.excerpt import Excerpt
from narrowcast.commands.survey.measuring import (
    SampleTrial,
    errors_of,
    ranked,
    root_mean_square,
    survey_source,
)
from narrowcast.commands.survey.report import Survey, SurveyRow
from narrowcast.commands.survey.schemes import SchemePlan, folder_plans, gguf_plans
from narrowcast.commands.survey.wording import caveats, describe_samples
from narrowcast.commands.tables import printable, table
from narrowcast.comparison import Tolerance, compare_operands
from narrowcast.errors import Error
from narrowcast.files.io.progress import Meter, Progress
from narrowcast.files.messages import about, counted, readable_size
from narrowcast.files.read_options import ReadOptions
from narrowcast.models import selection
from narrowcast.models.folders import Model
from narrowcast.models.gguf.mixes import MIXES
from narrowcast.models.layers import why_not_linear
from narrowcast.operand.operand import Operand
from narrowcast.quantization import QuantizeOptions, plan_quantizer
from narrowcast.walk.block_decoding import decoded

# Most schemes search for their scales, so this is fewer than a survey of vectors takes.
_VALUES = 1 << 22


@dataclass(frozen=True)
class ModelSurvey(Survey):
    """Its rows' `bits` and errors are those of the linear layers, which every scheme changes."""

    advice: Sequence[str]

    def __str__(self) -> str:
        lines = [
            *self.notes,
            f"{printable(self.path)}: {self.subject}, {readable_size(self.nbytes)}",
            f"Measured on {self.sample}.",
        ]
        for title, is_gguf in (("transformers and vLLM", False), ("llama.cpp", True)):
            if rows := [row for row in self.rows if (row.name in MIXES) == is_gguf]:
                lines += ["", f"For {title}:", *_table(rows)]
        return "\n".join([*lines, "", *self.advice])


def _table(rows: Sequence[SurveyRow]) -> list[str]:
    cells = ((r.name, f"{r.bits:.2f}", readable_size(r.nbytes), f"{r.snr_db:.1f}") for r in rows)
    lines = table(("scheme", "bits", "size", "snr_db"), cells).split("\n")
    commands = ["command", *(printable(row.command) for row in rows)]
    return [f"{line}  {each}" for line, each in zip(lines, commands, strict=True)]


def survey_model(
    model: Model, reading: ReadOptions, seed: int, progress: Progress | None
) -> Survey:
    """A model that no scheme fits is surveyed as any file is."""
    if all(why_not_linear(n, each.shape, model.config) for n, each in model.tensors.items()):
        note = (
            f"No scheme that loaders run fits {model.path}, which has no plain linear layer. "
            f"The commands below turn a file of its weights, such as {model.paths[0]}, "
            "into a .safetensors file."
        )
        return survey_source(model.noting(note), seed, progress)
    with about(model.path):
        linear = selection.select_layers(model, reading)[0]
    plans, notes = list(folder_plans(model, linear)), list(model.notes)
    try:
        plans += gguf_plans(model, linear)
    except Error as error:
        notes.append(f"There is no GGUF mix for {error}")
    tensors = {name: model.tensors[name] for name in linear}
    widest = max(each.shape[-1] for each in tensors.values())  # A sample must have whole rows.
    count = max(_VALUES, 2 * widest * min(len(tensors), excerpt.MOST_TENSORS))
    samples = excerpt.draw_samples(model, tensors, count, seed_key(seed))
    trials = _try_all(samples, plans, progress)
    values, signals = (
        sum(each.codes.size for each in tensors.values()),
        [*map(root_mean_square, samples)],
    )
    rows = [
        SurveyRow(
            plan.to,
            _command(model, plan, reading),
            8 * plan.layer_bytes / values,
            plan.nbytes,
            **errors_of(samples, signals, own),
            recall=None,
            search_on_codes=None,
        )
        for plan, own in zip(plans, trials, strict=True)
    ]
    return ModelSurvey(
        str(model.path),
        f"{counted(len(linear), 'linear layer')} with {values:,} values",
        describe_samples(samples, tensors, seed),
        sum(each.stored_bytes for each in model.tensors.values()),
        8 * sum(each.stored_bytes for each in tensors.values()) / values,
        None,
        ranked(rows),
        [*notes, *caveats([each._replace(ends=each.range) for each in samples])],
        _advice(plans),
    )


def _try_all(
    samples: Sequence[Excerpt], plans: Sequence[SchemePlan], progress: Progress | None
) -> list[tuple[SampleTrial, ...]]:
    """For each plan, a trial of each sample. Mixes share most of their types, and so trials."""
    meter, trials = Meter(progress, "Surveying", len(samples)), []
    for sample in samples:
        wanted = [plan.layers[sample.name] for plan in plans]
        tried = {options: _try(sample, options) for options in dict.fromkeys(wanted)}
        trials.append([tried[options] for options in wanted])
        meter.advance(1)
    return list(zip(*trials, strict=True))


def _try(sample: Excerpt, options: QuantizeOptions | None) -> SampleTrial:
    if options is None:
        return SampleTrial(0, 0, Tally())
    values = Operand.of(sample.values)
    quantizer = plan_quantizer(options, values.shape, values.dtype, is_counted=True)
    while quantizer.needs_pass():
        quantizer = quantizer.after(quantizer.measure(values))
    tally = quantizer.encode(values, stored := quantizer.destination())
    error = compare_operands(decoded(stored), values, Tolerance(atol=math.inf))
    return SampleTrial(error.rmse, error.max_abs, tally)


def _command(model: Model, plan: SchemePlan, reading: ReadOptions) -> str:
    """The output goes in the current folder, and is named for the model and the scheme."""
    stem = Path(os.path.abspath(model.path)).name  # noqa: PTH100 (A link keeps its own name.)
    files = str(model.path), f"{stem}-{plan.to}{plan.suffix or '/'}"
    patterns = {"include": list(reading.include), "exclude": list(reading.exclude)}
    return command_line("quantize", files, to=plan.to, block=plan.block, **patterns)


def _advice(plans: Sequence[SchemePlan]) -> list[str]:
    lines = ["bits and snr_db are those of the linear layers, and size is the whole model's."]
    presets = [plan.preset for plan in plans if plan.preset]
    lines += [caveat for preset in presets for caveat in preset.caveats]
    if rounding := [preset.name for preset in presets if preset.quantizes_activations]:
        lines.append(f"snr_db leaves out the rounding of activations in {', '.join(rounding)}.")
    lines.append(
        f"snr_db is only a rough guide to a model's answers. {command('compare')} with "
        f"{option('text')} measures those, and {command('calibrate')} improves them."
    )
    return lines
