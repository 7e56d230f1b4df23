"""`report.html`: one page that needs no network, whose every name is escaped."""

import base64
import io
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from rotaframe.data.class_sizes import shot_groups
from rotaframe.data.kinds.decode import UnreadableImage
from rotaframe.data.kinds.depth import OWN_RANGE
from rotaframe.data.kinds.tokens import texts_of
from rotaframe.data.samples import Samples
from rotaframe.evaluation import plots
from rotaframe.evaluation.evidence import MEASURED_ON, Evidence
from rotaframe.evaluation.metrics import class_accuracies, score
from rotaframe.files import atomically

_PAIRS_SHOWN = 12
_MISTAKES_SHOWN = 16
_MISTAKES_PER_CLASS = 3
_THUMBNAIL_SIDE = 128
_CHARACTERS_SHOWN = 280
_SURE_ENOUGH_TO_DOUBT_A_LABEL = 0.9


def write_report(
    path: Path,
    name: str,
    settings: dict[str, Any],
    train: Samples,
    evidence: dict[str, Evidence],
    history: Sequence[dict[str, Any]],
    warnings: Sequence[str] = (),
    losses: Sequence[str] = (),
) -> None:
    """The last entry of `evidence` gives the headline; the first, the suspected labels.

    `losses` say what of the samples did not reach the model.
    """
    counts = train.counts
    (suspects_from, first), (headline_from, last) = (list(evidence.items())[i] for i in (0, -1))
    templates = Environment(
        loader=PackageLoader("rotaframe.evaluation", ""), autoescape=True, undefined=StrictUndefined
    )
    templates.filters["percent"] = lambda x: "–" if x is None or np.isnan(x) else f"{100 * x:.1f}%"
    page = templates.get_template("report.html.jinja").render(
        name=name,
        warnings=warnings,
        settings=settings,
        counts=counts,
        class_names=train.classes,
        columns=_column_rows(train),
        losses=losses,
        measured_on=MEASURED_ON[headline_from],
        suspects_from=MEASURED_ON[suspects_from],
        headline=score(last.outcomes, counts),
        scores={MEASURED_ON[key]: score(each.outcomes, counts) for key, each in evidence.items()},
        with_prior=score(last.with_prior, counts),
        without_prior=score(last.without_prior, counts),
        classes=_class_rows(last, counts),
        pairs=_confused_pairs(last),
        mistakes=_cards(last, np.argsort(last.outcomes.truth, kind="stable")),
        suspects=_cards(first, _suspects(first)),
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


def _column_rows(train: Samples) -> dict[str, str]:
    """How each column was read. One that is only named after its kind goes without saying."""
    read = {name: each.kind for name, each in train.columns.items()}
    left_out = {name: f"left out: {reason}" for name, reason in train.left_out.items()}
    is_plain = all(name == kind for name, kind in read.items())
    return {} if is_plain and not left_out else {**read, **left_out}


def _class_rows(evidence: Evidence, counts: np.ndarray) -> list[dict[str, Any]]:
    outcomes, size = evidence.outcomes, len(counts)
    accuracy = class_accuracies(outcomes.correct, outcomes.labels, size)
    precision = class_accuracies(outcomes.correct, outcomes.predicted, size)
    with_prior = class_accuracies(evidence.with_prior.correct, outcomes.labels, size)
    groups, tested = shot_groups(counts), evidence.samples.counts
    return [
        {
            "name": evidence.samples.classes[index],
            "group": next(name for name, members in groups.items() if members[index]),
            "trained": counts[index],
            "tested": tested[index],
            "rates": (accuracy[index], with_prior[index], precision[index]),
        }
        for index in np.argsort(-counts, kind="stable")
    ]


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


def _suspects(evidence: Evidence) -> np.ndarray:
    confidence = evidence.outcomes.confidence
    order = np.argsort(-confidence, kind="stable")
    return order[confidence[order] >= _SURE_ENOUGH_TO_DOUBT_A_LABEL]


def _cards(evidence: Evidence, order: np.ndarray) -> list[dict[str, Any]]:
    """The first mistakes in `order`, with no class allowed to fill the gallery."""
    samples, outcomes = evidence.samples, evidence.outcomes
    allowed = max(_MISTAKES_PER_CLASS, _MISTAKES_SHOWN // len(samples.classes))
    cards: list[dict[str, Any]] = []
    shown = Counter[int]()
    for row in order[~outcomes.correct[order]]:
        label = outcomes.labels[row]
        shown[label] += 1
        if shown[label] <= allowed:
            (name,) = (sample := samples.take(row[None])).names()
            cards.append(
                {
                    "name": name,
                    "file": Path(name).name,
                    "image": _thumbnail(samples, row),
                    "text": _excerpt(sample),
                    "label": samples.classes[label],
                    "predicted": samples.classes[outcomes.predicted[row]],
                    "confidence": outcomes.confidence[row],
                }
            )
        if len(cards) == _MISTAKES_SHOWN:
            break
    return cards


def _excerpt(sample: Samples) -> str:
    text = "".join(texts_of(sample))
    return text if len(text) <= _CHARACTERS_SHOWN else f"{text[:_CHARACTERS_SHOWN]}…"


def _thumbnail(samples: Samples, row: int) -> str | None:
    if samples.images is None:
        return None
    try:
        image = samples.pictures[row].open(_THUMBNAIL_SIDE, OWN_RANGE)
    except UnreadableImage:
        return None
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    image.save(content := io.BytesIO(), "JPEG", quality=90)
    return _data_address("image/jpeg", content)


def _embed(figure: Figure) -> str:
    figure.savefig(content := io.BytesIO(), format="png", dpi=150, metadata={"Software": None})
    return _data_address("image/png", content)


def _data_address(kind: str, content: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
