"""One model from several backbones' fits, and from the names of the classes."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, compress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rotaframe.decide.logits import NEVER
from rotaframe.encoders.encoder import Encoder
from rotaframe.encoders.images import ImageEncoder
from rotaframe.errors import some
from rotaframe.methods.fit import Fit
from rotaframe.methods.joining.cascade import Cascade, find_cascade
from rotaframe.methods.joining.joined import Gate, JoinedClassifier, margins
from rotaframe.methods.joining.opinions import Opinion, opinions_of
from rotaframe.methods.joining.shares import Panel


def join(fits: Sequence[Fit], *, balanced: bool, keep_encoders: bool = False) -> Fit:
    """Add up the logits of fits to the same samples and folds, as their held-out scores advise.

    A fit that adds nothing is dropped, and the one to ask first goes first, unless the features
    must stay as they are (`keep_encoders`). `balanced` is as for `fit_sharpness`.
    """
    if len(fits) == 1 and not _has_names(fits[0]):
        return fits[0]
    if (held_out := fits[0].held_out) is None:
        return _averaged(fits)
    samples, counts = held_out.samples, fits[0].trained_counts
    panel = Panel(opinions_of(fits), samples.labels, counts, balanced=balanced)
    dearest_first = sorted(range(len(fits)), key=lambda part: (-_cost(fits[part]), -part))
    parts, shares = panel.choose([] if keep_encoders else dearest_first)
    opinions = [o.adjusted(times) for o, times in zip(panel.opinions, shares.times, strict=True)]
    logits = torch.from_numpy(sum(each.logits for each in opinions) + shares.plus).float()
    is_unmeasured = (counts == 0) & (shares.plus > NEVER)
    if not keep_encoders:
        parts.sort(key=lambda part: -opinions[part].logits.std())

    cascade, gate = None, None
    if not is_unmeasured.any():  # A head alone would never name those classes.
        first, cascade = _best_cascade(
            fits, panel, parts, parts[: 1 if keep_encoders else None], logits
        )
        parts.sort(key=lambda part: part != first)
    lead = panel.alone(parts[0])
    if cascade is not None:
        gate, quick = Gate(lead.classifier.layers[-1], cascade.margin), torch.tensor(lead.logits)
        logits = torch.where(margins(quick)[:, None] > cascade.margin, quick, logits)

    kept = [fits[part] for part in parts]
    starts = dict(zip(parts, _starts(kept), strict=True))
    heard = [o for o in opinions if o.part in parts and (o.named is None or o.logits.any())]
    members = [each.classifier for each in heard]
    members[0] = members[0].adjusted(plus=torch.from_numpy(shares.plus))
    classifier = JoinedClassifier(
        lead.classifier.layers, members, [starts[o.part] for o in heard], gate
    )
    features = np.hstack([fit.held_out.features for fit in kept if fit.held_out])
    outcome = {
        "backbones": [_described(fits[part], _weights(opinions, part)) for part in parts],
        "dropped": [_title(fit) for part, fit in enumerate(fits) if part not in parts],
        "cascade": cascade and {name: round(x, 4) for name, x in cascade._asdict().items()},
        "unmeasured": list(compress(samples.classes, is_unmeasured)),
    }
    return Fit(
        _encoders(kept),
        classifier,
        counts + is_unmeasured,  # A name counts as one sample.
        replace(held_out, logits=logits.numpy(), features=features),
        [{"backbone": _title(fit)} | row for fit in fits for row in fit.history],
        {name: value for name, value in outcome.items() if value},
        _about_classes_without_images(
            samples.classes, is_unmeasured, panel.unseen & ~is_unmeasured
        ),
    )


def _best_cascade(
    fits: Sequence[Fit], panel: Panel, parts: Sequence[int], firsts: Sequence[int], joined: Tensor
) -> tuple[int, Cascade | None]:
    """Which of `firsts` to ask before the other `parts`, and when it may answer alone."""
    assert fits[0].held_out is not None
    labels, found = fits[0].held_out.samples.labels, []
    for part in firsts:
        if len(parts) > 1 and len(fits[part].encoders) == 1:
            share = _cost(fits[part]) / sum(_cost(fits[each]) for each in parts)
            alone = torch.from_numpy(panel.alone(part).logits)
            if cascade := find_cascade(alone, joined, labels, share):
                found.append((part, cascade))
    return max(found, key=lambda each: each[1].speed_up, default=(parts[0], None))


def _about_classes_without_images(
    classes: Sequence[str], is_predicted: np.ndarray, is_ruled_out: np.ndarray
) -> list[str]:
    messages = []
    if is_predicted.any():
        messages.append(
            "These classes have no images, and are predicted from their names alone: "
            f"{some(compress(classes, is_predicted), 20)}. Their accuracy is unmeasured."
        )
    if is_ruled_out.any():
        messages.append(
            "These classes have no images, and will never be predicted: "
            f"{some(compress(classes, is_ruled_out), 20)}. The other classes' names say too little "
            "of their images to show how far a name can be trusted. Describe those too."
        )
    return messages


def _averaged(fits: Sequence[Fit]) -> Fit:
    """With nothing held out, heads count the same, and names cannot be tried."""
    members = [fit.classifier.adjusted(times=1 / len(fits)) for fit in fits]
    classifier = JoinedClassifier(fits[0].classifier.layers, members, _starts(fits))
    chosen = {"backbones": [_described(fit, {"weight": 1 / len(fits)}) for fit in fits]}
    return Fit(_encoders(fits), classifier, fits[0].trained_counts, None, [], chosen)


def _weights(opinions: Sequence[Opinion], part: int) -> dict[str, float]:
    """Its head's share of the deviation of the logits, and that of any names."""
    total = sum(each.logits.std() for each in opinions) or 1
    return {
        "weight" if each.named is None else "names_weight": round(
            float(each.logits.std() / total), 3
        )
        for each in opinions
        if each.part == part
    }


def _described(fit: Fit, weights: dict[str, float]) -> dict[str, Any]:
    size = _images(fit).preprocess.size
    return {"backbone": _title(fit), "image_size": size, **weights, **fit.chosen}


def _encoders(fits: Sequence[Fit]) -> list[Encoder]:
    return [
        encoder
        for place, fit in enumerate(fits)
        for encoder in (_images(fit).in_place(place), *fit.encoders[1:])
    ]


def _starts(fits: Sequence[Fit]) -> list[int]:
    return [0, *accumulate(fit.classifier.width for fit in fits[:-1])]


def _has_names(fit: Fit) -> bool:
    return isinstance(fit.encoders[0], ImageEncoder) and fit.encoders[0].class_names is not None


def _images(fit: Fit) -> ImageEncoder:
    assert isinstance(fit.encoders[0], ImageEncoder)
    return fit.encoders[0]


def _title(fit: Fit) -> str:
    return _images(fit).title


def _cost(fit: Fit) -> float:
    return sum(encoder.cost for encoder in fit.encoders)
