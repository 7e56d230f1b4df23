"""Figures for comparisons and studies. They use no global matplotlib state."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE, ORANGE, GREY = "#1f6fb2", "#d9711c", "#8a8f98"


def comparison(rows: Sequence[dict[str, Any]], ranked_on: str) -> Figure:
    """Each method's scores with their intervals. Grey marks those that are clearly behind."""
    titles = {
        "balanced_accuracy": "Balanced (ranks)",
        "many": "Many",
        "medium": "Medium",
        "few": "Few",
    }
    titles |= {"calibration_error": "Calibration error", "test_balanced_accuracy": "Balanced, test"}
    keys = [key for key in titles if rows[0].get(key) is not None]
    figure, panels = new_figure(len(keys), width=1.5 + 2 * len(keys), height=1.4 + 0.27 * len(rows))
    for axes, key in zip(panels, keys, strict=True):
        for place, row in enumerate(rows):
            colour = GREY if row["verdict"] == "worse" else BLUE
            axes.errorbar(
                100 * row[key], place, xerr=100 * row[f"{key}_margin"], fmt="o", color=colour
            )
        names = [row["method"] if axes is panels[0] else "" for row in rows]
        axes.set_yticks(range(len(rows)), names)
        axes.set(title=titles[key], xlabel="%", ylim=(len(rows) - 0.5, -0.5))
    figure.suptitle(f"On {ranked_on}, with 95% intervals. Blue: within noise of the best.")
    return figure


def new_figure(panels: int, width: float = 9, height: float = 3.3) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(width, height), layout="constrained")
    every = list(figure.subplots(1, panels, squeeze=False)[0])
    for axes in every:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        axes.set_axisbelow(True)
    return figure, every
