import torch
from support import blobs
from torch.testing import assert_close

from rotaframe.methods import rebalancing
from rotaframe.methods.classifier import Classifier

FEATURES, LABELS = map(torch.tensor, blobs([60, 10, 3], width=5, noise=1.5))
COUNTS = LABELS.bincount()


def first_stage():
    return Classifier([(torch.randn(3, 5), torch.randn(3))])


def test_decision_rules_follow_their_formulas():
    first = first_stage()
    weight = first.layers[0][0]
    adjusted = rebalancing.subtract_prior(first, COUNTS, 0.5)(FEATURES)
    assert_close(adjusted, first(FEATURES) - 0.5 * (COUNTS / 73).log())
    normalised = rebalancing.normalise_weights(first, COUNTS, 0.7)(FEATURES)
    assert_close(normalised, FEATURES @ weight.T / weight.norm(dim=1) ** 0.7)


def test_lws_and_marc_change_only_a_scale_and_for_marc_a_shift_per_class():
    first = first_stage()
    for stage, shifts in ((rebalancing.rescale, False), (rebalancing.calibrate_margins, True)):
        second = stage(first, FEATURES, LABELS, 0)
        ratios = second.layers[0][0] / first.layers[0][0]
        assert_close(ratios, ratios[:, :1].expand(-1, 5))
        assert not torch.allclose(ratios, torch.ones(1), atol=0.05)
        assert torch.allclose(second.layers[0][1], ratios[:, 0] * first.layers[0][1]) != shifts


def test_crt_forgets_the_first_classifier():
    one, other = (rebalancing.retrain(first_stage(), FEATURES, LABELS, 0) for _ in range(2))
    assert_close(one(FEATURES), other(FEATURES))
