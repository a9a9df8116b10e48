"""Time every feature beside its peers, and list the worst ratios first."""

import argparse
import importlib
import json
import math
import re
import tempfile
from pathlib import Path

from benchmarks.timing import OURS, group_ratio, measure

AREAS = (
    "casts",
    "quantization",
    "block_types",
    "sampling",
    "comparison",
    "convolution",
    "transposed",
    "compiled_models",
    "matmul",
    "neighbors",
    "storage",
    "files",
    "gguf_models",
    "checkpoints",
    "tables",
    "commands",
)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("areas", nargs="*", metavar="AREA", help=f"of {', '.join(AREAS)}")
    parser.add_argument("-k", default="", metavar="REGEX", help="only the cases that match")
    parser.add_argument("--scale", type=int, default=1, help="10 for ten times the usual size")
    parser.add_argument("--folder", help="where files are written: the disk that is measured")
    parser.add_argument("--json", type=Path, help="also write every figure to this file")
    options = parser.parse_args()

    results = []
    for area in options.areas or AREAS:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            module = importlib.import_module(f"benchmarks.{area}")
            for case in module.cases(options.scale, Path(folder)):
                if re.search(options.k, case.name):
                    results.append(measure(case))
                    print(describe(results[-1]), flush=True)
        if options.json:  # After each area, so that a run which is stopped keeps its figures.
            options.json.write_text(json.dumps(list(map(figures, results)), indent=1))
    summarise(results)


def figures(result):
    return {
        "name": result.case.name,
        "target": result.case.target,
        "peer": result.fastest_peer(),
        "seconds": result.seconds,
        "peak_bytes": result.peak_bytes,
    }


def describe(result):
    case, ours = result.case, result.seconds[OURS]
    rate = f"{case.work / ours / 1e9:7.2f} G/s" if case.work else " " * 11
    others = sorted((time, name) for name, time in result.seconds.items() if name != OURS)
    peers = ", ".join(f"{name} {duration(time)}" for time, name in others)
    figures = f"{duration(ours):>8} {rate} {result.peak_bytes / 1e6:5.0f} MB"
    return f"{verdict(result.ratio(), case.target)} {case.name:52} {figures}  {peers}"


def summarise(results):
    ranked = [each for each in results if not math.isnan(each.ratio())]
    ranked.sort(key=lambda each: each.ratio() / each.case.target)
    misses = sum(each.ratio() < each.case.target for each in ranked)
    if len(ranked) > 20:
        print(f"\nWorst first ({misses} of {len(ranked)} under target):")
        print(*map(describe, ranked[: max(misses, 5)]), sep="\n")
    print()
    for group in dict.fromkeys(group for each in results for group in each.case.groups):
        print(verdict(group_ratio(group, results), group.target), group.name)


def verdict(ratio, target):
    if math.isnan(ratio):
        return " " * 21
    return f"{'MISS' if ratio < target else 'ok':4} {ratio:6.2f}x of {target:<4.3g}x"


def duration(seconds):
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("us", 1e-6)
    return f"{seconds / size:.3g} {unit}"


if __name__ == "__main__":
    main()
