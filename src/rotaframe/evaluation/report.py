"""`report.html`: one page that needs no network, whose every name is escaped."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from rotaframe.data.class_sizes import shot_groups
from rotaframe.data.samples import Samples
from rotaframe.decide.suspects import Suspects
from rotaframe.evaluation import charts
from rotaframe.evaluation.evidence import MEASURED_ON, Evidence
from rotaframe.evaluation.galleries import cards
from rotaframe.evaluation.metrics import class_accuracies, score, wilson_interval
from rotaframe.evaluation.summary import least_known, summarise
from rotaframe.files import atomically


@dataclass(frozen=True)
class Contents:
    name: str
    settings: dict[str, Any]
    train: Samples
    evidence: dict[str, Evidence]
    """The last that has samples of most classes gives the headline."""
    suspects: Suspects
    """Among the samples of the first `evidence`."""
    history: Sequence[dict[str, Any]]
    warnings: Sequence[str]
    losses: Sequence[str]
    """What of the samples did not reach the model."""
    ranking: dict[str, float]
    """The balanced accuracy that is lost when each column is shuffled, the most first."""


def write_report(path: Path, contents: Contents) -> None:
    evidence, counts = contents.evidence, contents.train.counts
    scores = {key: score(each.outcomes, counts) for key, each in evidence.items()}
    source = max(reversed(scores), key=lambda k: min(scores[k]["classes"], len(counts) // 2 + 1))
    first, shown = next(iter(evidence.values())), evidence[source]
    templates = Environment(
        loader=PackageLoader("rotaframe.evaluation", ""), autoescape=True, undefined=StrictUndefined
    )
    templates.filters.update(percent=_percent, commas="{:,}".format)
    templates.globals.update(MEASURED_ON=MEASURED_ON, charts=charts, score=score)
    page = templates.get_template("report.html.jinja").render(
        vars(contents),
        scores=scores,
        source=source,
        summary=summarise(shown, counts, as_in_training=source != "test"),
        classes=(classes := _class_rows(shown, counts)),
        needy=least_known(classes),
        suspect_cards=cards(first.samples, zip(*contents.suspects, strict=True)),
        mistakes=_worst_mistakes(shown, besides=contents.suspects.rows if first is shown else []),
    )
    with atomically(path) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")


def _percent(fraction: float | None, decimals: int = 1) -> str:
    return "–" if fraction is None or np.isnan(fraction) else f"{fraction:.{decimals}%}"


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


def _worst_mistakes(evidence: Evidence, besides: np.ndarray | list[int]) -> list[dict[str, Any]]:
    outcomes = evidence.outcomes
    order = np.argsort(outcomes.truth, kind="stable")
    rows = order[~outcomes.correct[order] & ~np.isin(order, besides)]
    disputed = zip(rows, outcomes.predicted[rows], outcomes.confidence[rows], strict=True)
    return cards(evidence.samples, disputed)
