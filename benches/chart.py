"""Draws a race's times: a panel for each job, and a pair of bars for each contestant."""

import matplotlib.pyplot as plt
import numpy as np

COLOURS = {"first": ("#b45309", "#475569"), "next": ("#fbbf24", "#cbd5e1")}


def draw(results, path):
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "sheaf", "font.size": 9})
    figure, panels = plt.subplots(1, len(results), figsize=(2.4 * len(results) + 1.5, 3.4), sharey=True, squeeze=False)
    names = list(dict.fromkeys(name for times in results.values() for name in times))
    for panel, (job, times) in zip(panels[0], results.items(), strict=True):
        for shift, (epoch, (ours, theirs)) in zip((-0.2, 0.2), COLOURS.items(), strict=True):
            # A contestant that only reads has no next epoch.
            shown = [name for name in times if epoch == "first" or not name.startswith("decode:")]
            places = np.array([names.index(name) for name in shown]) + shift
            colours = [ours if name.startswith("sheaf") else theirs for name in shown]
            bars = panel.barh(places, [times[name][epoch] for name in shown], 0.4, color=colours)
            panel.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
        panel.set(title=job, xticks=[], yticks=range(len(names)), yticklabels=names, ylim=(len(names) - 0.5, -0.5))
        panel.spines[["top", "right", "bottom"]].set_visible(False)
        panel.tick_params(left=False)
        panel.margins(x=0.2)
    figure.supxlabel("Seconds for the first epoch (dark) and the next (light). Shorter is better.", fontsize=9)
    figure.tight_layout()
    figure.savefig(path, metadata={"Date": None, "Creator": None})
