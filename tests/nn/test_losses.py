"""Every loss against its definition, written out one sample at a time."""

import math
from statistics import mean

import pytest
import torch
from torch.nn import functional as F

from rotaframe.nn import losses
from rotaframe.nn.contrastive import k_positive_loss, supervised_contrastive_loss

COUNTS = [500, 60, 7, 1]
PRIOR = [count / sum(COUNTS) for count in COUNTS]
CLASSES = range(len(COUNTS))
LABELS = [0, 0, 1, 2, 0, 1]
WEIGHTS = [(1 - 0.9999) / (1 - 0.9999**count) for count in COUNTS]


def softmax(z):
    return [math.exp(value) / sum(map(math.exp, z)) for value in z]


def ce(z, y):
    return -math.log(softmax(z)[y])


def with_prior(z):
    return [z[c] + math.log(PRIOR[c]) for c in CLASSES]


def weighted(values):
    return sum(WEIGHTS[y] * v for y, v in zip(LABELS, values, strict=True)) / sum(
        WEIGHTS[y] for y in LABELS
    )


def ldam(z, y):
    return ce([30 * (z[c] - (c == y) * 0.5 * (1 / COUNTS[y]) ** 0.25) for c in CLASSES], y)


def seesaw(z, y):
    p = softmax(z)
    factors = [
        min(1, COUNTS[j] / COUNTS[y]) ** 0.8 * max(1, p[j] / max(p[y], 0.01)) ** 2 for j in CLASSES
    ]
    return ce([z[j] + (j != y) * math.log(factors[j]) for j in CLASSES], y)


def lade(pairs):
    total = mean(ce(with_prior(z), y) for z, y in pairs)
    for c in CLASSES:
        own = mean([z[c] for z, y in pairs if y == c] or [0])
        spread = math.log(mean(math.exp(z[c]) / PRIOR[c] / len(COUNTS) for z, _ in pairs))
        total += 0.1 * PRIOR[c] * (-own + spread + 0.01 * spread**2)
    return total


ORACLES = {
    losses.ClassBalancedLoss: lambda pairs: weighted([ce(z, y) for z, y in pairs]),
    losses.FocalLoss: lambda pairs: mean((1 - softmax(z)[y]) ** 0.5 * ce(z, y) for z, y in pairs),
    losses.LDAMLoss: lambda pairs: mean(ldam(z, y) for z, y in pairs),
    losses.BalancedSoftmaxLoss: lambda pairs: mean(ce(with_prior(z), y) for z, y in pairs),
    losses.LADELoss: lade,
    losses.SeesawLoss: lambda pairs: mean(seesaw(z, y) for z, y in pairs),
}


def build(kind, counts=COUNTS):
    return kind(gamma=0.5) if kind is losses.FocalLoss else kind(counts)


@pytest.mark.parametrize("kind", ORACLES)
def test_a_loss_follows_its_definition(kind):
    logits = 3 * torch.randn(6, 4)
    expected = ORACLES[kind](list(zip(logits.tolist(), LABELS, strict=True)))
    assert build(kind)(logits, torch.tensor(LABELS)).item() == pytest.approx(expected, rel=1e-4)


def test_deferred_reweighting_uses_class_balanced_weights():
    cosines = torch.rand(6, 4)
    found = losses.LDAMLoss(COUNTS)(cosines, torch.tensor(LABELS), reweight=True)
    assert found.item() == pytest.approx(
        weighted(list(map(ldam, cosines.tolist(), LABELS))), rel=1e-4
    )


@pytest.mark.parametrize("kind", ORACLES)
@pytest.mark.parametrize(
    ("dtype", "size"), [(torch.float32, 100), (torch.float16, 60), (torch.bfloat16, 60)]
)
@pytest.mark.parametrize("labels", [[0, 1], [0, 0], [0]])
def test_extreme_logits_and_an_empty_class_stay_finite(kind, dtype, size, labels):
    logits = torch.tensor([[size, -size, 0]] * len(labels), dtype=dtype, requires_grad=True)
    loss = build(kind, [30, 5, 0])(logits, torch.tensor(labels))
    loss.backward()
    assert loss.isfinite()
    assert logits.grad.isfinite().all()


def test_unimix_mixes_what_its_loss_says_it_mixed():
    unimix, labels = losses.UniMix(COUNTS), torch.tensor(LABELS)
    mixed, partners, weights = unimix.mix(F.one_hot(labels, 4).float(), labels)
    logits = torch.randn(6, 4)
    expected = mean(
        sum(share[c] * ce(with_prior(z), c) for c in CLASSES)
        for z, share in zip(logits.tolist(), mixed.tolist(), strict=True)
    )
    assert unimix(logits, labels, partners, weights).item() == pytest.approx(expected, rel=1e-5)


def test_unimix_draws_partners_and_weights_as_defined():
    labels = torch.tensor([0, 1]).repeat(10_000)
    _, partners, weights = losses.UniMix([90, 10], alpha=500, tau=-1).mix(labels.float(), labels)
    assert partners.float().mean() == pytest.approx(0.9, abs=0.01)
    # Beta(500, 500) is about a half, to which the partner's share of 0.1 is added.
    assert weights[(labels == 0) & (partners == 1)].mean() == pytest.approx(0.6, abs=0.01)


def test_dot_regression_follows_its_definition():
    frame, features = torch.randn(4, 5), torch.randn(6, 5)
    expected = mean(
        float((h @ frame[y] - frame[y].norm() * h.norm()) ** 2 / (2 * h.norm()))
        for h, y in zip(features, LABELS, strict=True)
    )
    assert losses.DotRegressionLoss(frame)(features, torch.tensor(LABELS)).item() == pytest.approx(
        expected, rel=1e-5
    )


def test_supervised_contrast_follows_its_definition():
    unit, terms = F.normalize(torch.randn(6, 5)), []
    for i, label in enumerate(LABELS):
        others = [j for j in range(6) if j != i]
        z = [float(unit[i] @ unit[j]) / 0.1 for j in others]
        if positives := [ce(z, place) for place, j in enumerate(others) if LABELS[j] == label]:
            terms.append(mean(positives))
    found = supervised_contrastive_loss(3 * unit, torch.tensor(LABELS))
    assert found.item() == pytest.approx(mean(terms), rel=1e-5)


@pytest.mark.parametrize("targeted", [False, True])
def test_k_positive_contrast_follows_its_definition(targeted):
    queries, keys, distinct, targets = (F.normalize(torch.randn(n, 5)) for n in (6, 6, 4, 4))
    # Queue items of a class are equal, so it does not matter which are drawn.
    queued = [0] * 9 + [1] * 2 + [3]
    terms = []
    for query, key, y in zip(queries, keys, LABELS, strict=True):
        z = [
            float(query @ other) / 0.07
            for other in (key, *distinct[queued], *targets[: 4 * targeted])
        ]
        positives = [0, *[1 + j for j, label in enumerate(queued) if label == y][:6]]
        terms.append(mean(ce(z, j) for j in positives) + (0.2 * ce(z, 13 + y) if targeted else 0))
    found = k_positive_loss(
        *(queries, keys, torch.tensor(LABELS), distinct[[*queued, 0]], torch.tensor([*queued, -1])),
        targets=targets if targeted else None,
    )
    assert found.item() == pytest.approx(mean(terms), rel=1e-5)
