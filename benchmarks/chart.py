"""Draw docs/race.svg from the race's table in docs/performance.md. It needs matplotlib."""

import re
from pathlib import Path

from matplotlib import pyplot

DOCS = Path(__file__).parents[1] / "docs"


def main():
    rows = re.findall(
        r"^\| `(\w+)/([\w-]+)` \|.*\| \*\*([\d.]+)x\*\* \|$", (DOCS / "performance.md").read_text(), re.MULTILINE
    )
    groups = list(dict.fromkeys(group for group, _, _ in rows))
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.family": "sans-serif", "font.size": 9})
    figure, axes = pyplot.subplots(figsize=(7, 0.24 * len(rows) + 0.7), layout="constrained")
    names, ratios = [f"{group}/{case}" for group, case, _ in rows], [float(ratio) for _, _, ratio in rows]
    bars = axes.barh(names, ratios, color=[f"C{groups.index(group)}" for group, _, _ in rows])
    axes.bar_label(bars, fmt="%.2fx", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="Relight's speed, where the fastest peer's is 1", ylim=(len(rows) - 0.4, -0.6))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "race.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
