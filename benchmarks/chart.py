"""Draw the README's chart from its table of headline ratios: `python -m benchmarks.chart`."""

import re
from pathlib import Path

from narrowcast.commands.plots.figure import BLUE, GREY, plotting

ROOT = Path(__file__).parents[1]
ROW = re.compile(r"^\| (.+?) \| (.+?) \| ([\d.]+)x \|$", re.MULTILINE)


def main():
    jobs, peers, ratios = zip(*ROW.findall((ROOT / "README.md").read_text()), strict=True)
    with plotting(ROOT / "docs/images/speed.png", size=(8, 3.6), overwrite=True) as figure:
        axes = figure.subplots()
        bars = axes.barh(jobs, list(map(float, ratios)), 0.65, color=BLUE)
        labels = [f"{ratio}x {peer}" for ratio, peer in zip(ratios, peers, strict=True)]
        axes.bar_label(bars, labels, padding=4)
        axes.axvline(1, color=GREY, linewidth=1)
        axes.invert_yaxis()
        axes.margins(x=0.2)
        axes.set_xlabel("Times the speed of the fastest peer, on two cores of an AMD Zen 2")


if __name__ == "__main__":
    main()
