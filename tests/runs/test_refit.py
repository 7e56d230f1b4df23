"""A head can be fitted again under a run's settings, without another search."""

import numpy as np
import torch
from support import blobs

from rotaframe.compute.clock import Clock
from rotaframe.methods.registry import METHODS
from rotaframe.runs.fitting.frozen import refit
from rotaframe.runs.fitting.stages import frozen_training
from rotaframe.runs.planning.preparation import prepare


def test_the_probe_is_tried_unless_the_head_must_stay_the_frames_own():
    for refit_, tried in (("auto", {0, 0.5}), ("never", {None})):
        prepared = prepare(blobs([40, 20, 6], noise=2.5), None, None, {"refit": refit_})
        fit = frozen_training(prepared, prepared.plan[0]).fit(METHODS["rbl"], 0, Clock())
        assert {row.get("probe") for row in fit.history} == tried


def test_refitting_the_same_data_gives_the_same_head_and_held_out_scores():
    prepared = prepare(blobs([40, 20, 6], noise=2.5), None, None, {})
    frozen, method = frozen_training(prepared, prepared.plan[0]), METHODS["rbl"]
    first = frozen.fit(method, 0, Clock())
    features = frozen.features_of(frozen.train)

    again = refit(first.encoders, frozen.train, features, method, first.chosen)
    assert (again.chosen, again.history) == (first.chosen, [])
    torch.testing.assert_close(again.classifier(features), first.classifier(features))
    np.testing.assert_array_equal(again.held_out.logits, first.held_out.logits)

    other = first.chosen | {"strength": first.chosen["strength"] + 1}
    assert refit(first.encoders, frozen.train, features, method, other).chosen == other
