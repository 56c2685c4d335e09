"""Draws docs/race.svg from the tables of both races in docs/speed.md.

Those have the figures that a race prints last for each job: against the fastest peer in each epoch.
"""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

DOCS = Path(__file__).resolve().parents[1] / "docs"
RACES = ["From raw files", "From prepared Parquet"]
EPOCHS = {"first epoch": "#b45309", "next epoch": "#fbbf24"}


def ratios(page: str, heading: str) -> dict[str, tuple[float, float]]:
    """For each job in the table under `heading`, how many times as fast sheaf is in the first epoch and the next."""
    section = page.split(f"## {heading}\n")[1].split("\n#")[0]
    rows = re.findall(r"^\| `(\w+)` .*\| ([\d.]+), ([\d.]+) \|", section, re.MULTILINE)
    return {job: (float(first), float(later)) for job, first, later in rows}


def draw(races: dict[str, dict[str, tuple[float, float]]], path: Path) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "sheaf", "font.size": 9})
    widths = [len(jobs) for jobs in races.values()]
    figure, panels = plt.subplots(1, len(races), figsize=(9, 2.8), sharey=True, width_ratios=widths)
    for panel, (title, jobs) in zip(panels, races.items(), strict=True):
        times = np.array(list(jobs.values()))
        for epoch, (label, colour) in enumerate(EPOCHS.items()):
            places = np.arange(len(jobs)) + 0.4 * epoch - 0.2
            bars = panel.bar(places, times[:, epoch] - 1, 0.4, bottom=1, color=colour, label=label)
            panel.bar_label(bars, [f"{ratio:g}" for ratio in times[:, epoch]], padding=1, fontsize=8)
        panel.axhline(1, color="#475569", linewidth=0.8)
        panel.set(title=title, yscale="log", xticks=range(len(jobs)), xticklabels=jobs)
        panel.spines[:].set_visible(False)
        panel.tick_params(which="both", left=False, labelleft=False, bottom=False)
    lowest = [min(times) for jobs in races.values() for times in jobs.values()]
    panels[0].set(ylabel="Speedup over the fastest baseline\n(log scale)", ylim=(0.7 * min(1, *lowest), None))
    panels[-1].legend(frameon=False)
    figure.tight_layout()
    figure.savefig(path, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    page = (DOCS / "speed.md").read_text()
    draw({heading: ratios(page, heading) for heading in RACES}, DOCS / "race.svg")
