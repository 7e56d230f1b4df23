"""Plots that several studies draw."""

import math
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import color_sequences
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rotaframe.evaluation.plots import BLUE, GREY, ORANGE, new_figure
from rotaframe.studies.findings import Table
from rotaframe.tuning.checkpoint import History

COLOURS = (BLUE, ORANGE, "#2e9464", GREY, *color_sequences["Set2"])


def against_the_first_row(table: Table) -> Figure:
    """Each row less the first, ours beside the published, since their levels are far apart.

    Ours are measured from the first row's median, so that one failed run flatters no other row.
    """
    columns = [c for c in table.columns if any((row, c) in table.ours for row in table.rows)]
    figure, panels = new_figure(
        len(columns), width=3 + 2.6 * len(columns), height=1.7 + 0.3 * len(table.rows)
    )
    for axes, column in zip(panels, columns, strict=True):
        base = next((row, column) for row in table.rows if (row, column) in table.ours)
        for height, row in enumerate(table.rows):
            if (place := (row, column)) in table.ours:
                gaps = np.array(table.ours[place]) - np.median(table.ours[base])
                axes.plot(gaps, [height] * len(gaps), ".", color=BLUE, alpha=0.5, label="One seed")
                axes.plot(gaps.mean(), height, "|", color=BLUE, ms=14, mew=2, label="Our mean")
            if place in table.published and base in table.published:
                gap = table.published[place] - table.published[base]
                axes.plot(gap, height, "D", color=ORANGE, mfc="none", label="Published")
        axes.axvline(0, color=GREY, lw=1)
        axes.set(title=column, xlabel=f"Less the median of {base[0]}")
        axes.set_yticks(range(len(table.rows)), table.rows)
        axes.set_ylim(len(table.rows) - 0.5, -0.5)
        axes.label_outer()
    figure.suptitle(table.title)
    add_legend(figure)
    return figure


def learning_curves(histories: Mapping[str, list[History]], titles: Mapping[str, str]) -> Figure:
    """A panel for each key of `titles`, with a line for each row's seeds."""
    figure, every = _new_panels(len(titles))
    for axes, (key, title) in zip(every, titles.items(), strict=True):
        for (label, runs), colour in zip(histories.items(), cycle(COLOURS)):
            pairs = [[(e["epoch"], e[key]) for e in run if key in e] for run in runs]
            points = np.array(pairs, dtype=float)
            _draw_mean_and_range(axes, points[0, :, 0], points[..., 1], label, colour)
        axes.set(title=title, xlabel="Epoch")
    add_legend(figure)
    return figure


def line_panels(
    panels: Mapping[str, Mapping[str, Any]], at: Sequence[float] = (), **style: Any
) -> Figure:
    """Titled panels of named lines, each (seeds, steps), with `style` set on every panel.

    A line's mean is drawn `at` these places, or at 1, 2, …, inside the band of its range.
    """
    figure, every = _new_panels(len(panels))
    for axes, (title, lines) in zip(every, panels.items(), strict=True):
        for (label, runs), colour in zip(lines.items(), cycle(COLOURS)):
            steps = np.array(at or range(1, len(runs[0]) + 1))
            _draw_mean_and_range(axes, steps, np.array(runs, dtype=float), label, colour)
        axes.set(title=title, **style)
    add_legend(figure)
    return figure


def _new_panels(count: int) -> tuple[Figure, Any]:
    return new_figure(count, width=max(9, 3.5 * count))


def _draw_mean_and_range(
    axes: Axes, steps: np.ndarray, values: np.ndarray, label: str, colour: Any
) -> None:
    marker = "o" if len(steps) <= 12 else None
    axes.plot(steps, values.mean(0), color=colour, label=label, marker=marker, ms=4)
    axes.fill_between(steps, values.min(0), values.max(0), color=colour, alpha=0.15, lw=0)


def add_legend(figure: Figure) -> None:
    """One legend below the panels, with each label once."""
    handles = {
        h.get_label(): h for axes in figure.axes for h in axes.get_legend_handles_labels()[0]
    }
    columns = len(handles) if len(handles) <= 4 else math.ceil(len(handles) / 2)
    figure.legend(handles=handles.values(), loc="outside lower center", ncols=columns)
