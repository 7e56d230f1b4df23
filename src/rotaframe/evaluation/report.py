"""`report.html`: one page that needs no network, whose every name is escaped."""

import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from rotaframe.data.class_sizes import MANY_ABOVE, balanced_weights, shot_groups
from rotaframe.data.samples import Samples
from rotaframe.decide.suspects import Suspects
from rotaframe.evaluation import plots
from rotaframe.evaluation.evidence import MEASURED_ON, Evidence
from rotaframe.evaluation.galleries import cards, data_address
from rotaframe.evaluation.metrics import class_accuracies, score, wilson_interval
from rotaframe.files import atomically

_PAIRS_SHOWN = 12
_NEEDY_CLASSES_SHOWN = 6


@dataclass(frozen=True)
class Contents:
    name: str
    settings: dict[str, Any]
    train: Samples
    evidence: dict[str, Evidence]
    """The last gives the headline."""
    suspects: Suspects
    """Among the samples of the first `evidence`."""
    history: Sequence[dict[str, Any]]
    warnings: Sequence[str]
    losses: Sequence[str]
    """What of the samples did not reach the model."""


def write_report(path: Path, contents: Contents) -> None:
    evidence, train, history = contents.evidence, contents.train, contents.history
    (suspects_from, first), (headline_from, last) = (list(evidence.items())[i] for i in (0, -1))
    counts, classes = train.counts, _class_rows(last, train.counts)
    templates = Environment(
        loader=PackageLoader("rotaframe.evaluation", ""), autoescape=True, undefined=StrictUndefined
    )
    templates.filters["percent"] = _percent
    templates.filters["commas"] = "{:,}".format
    page = templates.get_template("report.html.jinja").render(
        name=contents.name,
        warnings=contents.warnings,
        settings=contents.settings,
        counts=counts,
        class_names=train.classes,
        columns=_column_rows(train),
        losses=contents.losses,
        measured_on=MEASURED_ON[headline_from],
        suspects_from=MEASURED_ON[suspects_from],
        headline=score(last.outcomes, counts),
        sure=_sure_answers(last),
        scores={MEASURED_ON[key]: score(each.outcomes, counts) for key, each in evidence.items()},
        with_prior=score(last.with_prior, counts),
        without_prior=score(last.without_prior, counts),
        classes=classes,
        needy=_most_in_need(classes),
        pairs=_confused_pairs(last),
        suspected=len(contents.suspects.rows),
        screened=0 if suspects_from == "training" else len(first.samples),
        suspects=cards(first.samples, zip(*contents.suspects, strict=True)),
        mistakes=_worst_mistakes(last, besides=contents.suspects.rows if first is last else []),
        collapse=last.collapse,
        headline_is_fitted=headline_from in ("training", "cross_validation"),
        is_tuned=bool(history) and "epoch" in history[0],
        figures={
            "by_size": _embed(plots.accuracy_by_size(last, counts)),
            "calibration": _embed(plots.calibration(last.outcomes)),
            "frame": _embed(plots.frame_fit(last.collapse, counts)),
            "training": _embed(plots.training_curves(history)) if history else None,
        },
    )
    with atomically(path) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")


def _percent(fraction: float | None, decimals: int = 1) -> str:
    return "–" if fraction is None or np.isnan(fraction) else f"{fraction:.{decimals}%}"


def _sure_answers(evidence: Evidence) -> dict[str, float] | None:
    """Their share, and how many are right, with classes weighted equally."""
    weights = balanced_weights(evidence.samples.labels) * evidence.is_sure
    if not (share := weights.sum()):
        return None
    return {"share": share, "right": weights @ evidence.outcomes.correct / share}


def _column_rows(train: Samples) -> dict[str, str]:
    """How each column was read. One that is only named after its kind goes without saying."""
    read = {name: each.kind for name, each in train.columns.items()}
    left_out = {name: f"left out: {reason}" for name, reason in train.left_out.items()}
    is_plain = all(name == kind for name, kind in read.items())
    return {} if is_plain and not left_out else {**read, **left_out}


def _class_rows(evidence: Evidence, counts: np.ndarray) -> list[dict[str, Any]]:
    """The rarest first."""
    outcomes, size = evidence.outcomes, len(counts)
    precision = class_accuracies(outcomes.correct, outcomes.predicted, size)
    with_prior = class_accuracies(evidence.with_prior.correct, outcomes.labels, size)
    groups, tested = shot_groups(counts), evidence.samples.counts
    hits = np.bincount(outcomes.labels[outcomes.correct], minlength=size)
    return [
        {
            "name": evidence.samples.classes[index],
            "group": next(name for name, members in groups.items() if members[index]),
            "trained": counts[index],
            "tested": tested[index],
            "hits": hits[index],
            "interval": wilson_interval(hits[index], tested[index]) if tested[index] else None,
            "with_prior": with_prior[index],
            "precision": precision[index],
        }
        for index in np.argsort(counts, kind="stable")
    ]


def _most_in_need(classes: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Those whose error is large, and whose examples are few enough for more to lower it."""

    def need(row: dict[str, Any]) -> float:
        error = 1 - (row["hits"] + 0.5) / (row["tested"] + 1)
        return error / np.sqrt(row["trained"] + 1)

    imperfect = (row for row in classes if row["hits"] < row["tested"] or not row["tested"])
    small = (row for row in imperfect if row["trained"] <= MANY_ABOVE)
    return sorted(small, key=need, reverse=True)[:_NEEDY_CLASSES_SHOWN]


def _confused_pairs(evidence: Evidence) -> list[dict[str, Any]]:
    outcomes, names, tested = evidence.outcomes, evidence.samples.classes, evidence.samples.counts
    wrong = ~outcomes.correct
    pairs = Counter(zip(outcomes.labels[wrong], outcomes.predicted[wrong], strict=True))
    # A few samples are added to each class, or one slip in a class of one would top the list.
    worst = sorted(pairs, key=lambda pair: -pairs[pair] / (tested[pair[0]] + 5))[:_PAIRS_SHOWN]
    return [
        {"label": names[a], "predicted": names[b], "count": pairs[a, b], "of": tested[a]}
        for a, b in worst
    ]


def _worst_mistakes(evidence: Evidence, besides: np.ndarray | list[int]) -> list[dict[str, Any]]:
    outcomes = evidence.outcomes
    order = np.argsort(outcomes.truth, kind="stable")
    rows = order[~outcomes.correct[order] & ~np.isin(order, besides)]
    disputed = zip(rows, outcomes.predicted[rows], outcomes.confidence[rows], strict=True)
    return cards(evidence.samples, disputed)


def _embed(figure: Figure) -> str:
    figure.savefig(content := io.BytesIO(), format="png", dpi=150, metadata={"Software": None})
    return data_address("image/png", content)
