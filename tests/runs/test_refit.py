"""A head can be fitted again under a run's settings, without another search."""

import numpy as np
from support import blobs

from rotaframe.compute.clock import Clock
from rotaframe.methods.registry import METHODS
from rotaframe.runs.fitting.frozen import refit
from rotaframe.runs.fitting.stages import frozen_training
from rotaframe.runs.planning.preparation import prepare


def test_other_heads_are_tried_unless_the_frame_must_stay_alone():
    everything = {"rbl", "probe", "forest", "extra-trees", "boosting"}
    for refit_, tried in (("auto", everything), ("never", {"rbl"})):
        prepared = prepare(blobs([150, 50, 9], width=4, noise=2.5), None, None, {"refit": refit_})
        fit = frozen_training(prepared, prepared.plan[0]).fit(METHODS["rbl"], 0, Clock())
        assert {row["head"] for row in fit.history} == tried


def test_refitting_the_same_data_gives_the_same_head_and_held_out_scores():
    prepared = prepare(blobs([40, 20, 6], noise=2.5), None, None, {})
    frozen, method = frozen_training(prepared, prepared.plan[0]), METHODS["rbl"]
    first = frozen.fit(method, 0, Clock())
    features, where = first.held_out.features, {"machine": prepared.machine, "cache": None}

    again = refit(first.encoders, frozen.train, method, first.chosen | {"tune": "frozen"}, **where)
    assert (again.chosen, len(again.history)) == (first.chosen, 2)
    np.testing.assert_array_equal(again.classifier(features), first.classifier(features))
    np.testing.assert_array_equal(again.held_out.logits, first.held_out.logits)

    other = first.chosen | {"strength": first.chosen["strength"] + 1}
    changed = refit(first.encoders, frozen.train, method, other, **where)
    assert changed.chosen["strength"] == other["strength"]
