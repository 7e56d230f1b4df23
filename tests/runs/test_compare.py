import csv

import pytest
from support import QUICK, assert_same_model, blobs

from rotaframe import InputError, RotaframeWarning, compare, load, train
from rotaframe.nn.losses import FocalLoss
from rotaframe.tuning.objective import Objective

pytestmark = pytest.mark.usefixtures("no_report")


def test_ranking_ignores_the_test_set_and_the_winner_is_a_normal_run(tmp_path):
    data = blobs([300, 30, 12], width=4, noise=1.3)
    features, labels = blobs([30] * 3, width=4, noise=1.3, seed=1)
    one, other = (
        compare(data, tmp_path / name, methods=["rbl", "fixed"][:count], seeds=2, test=test)
        for name, count, test in (
            ("one", 2, (features, labels)),
            ("other", 1, (features, labels[::-1])),
        )
    )
    rbl = next(row for row in one.rows if row["method"] == "rbl")
    assert rbl["balanced_accuracy"] == other.rows[0]["balanced_accuracy"]
    assert rbl["test_balanced_accuracy"] > other.rows[0]["test_balanced_accuracy"]
    table = list(csv.DictReader((one.folder / "comparison.csv").read_text().splitlines()))
    assert [row["rank"] for row in table] == ["1", "2"]
    assert (one.folder / "comparison.png").read_bytes().startswith(b"\x89PNG")
    alone = train(data, tmp_path / "alone", method=table[0]["method"])
    assert_same_model(load(one.winner.folder).folder, alone.folder)


def test_first_stages_and_finished_trials_are_never_trained_twice(photos, tmp_path, monkeypatch):
    steps, step = [], Objective.forward
    monkeypatch.setattr(
        Objective, "forward", lambda *arguments: steps.append(1) or step(*arguments)
    )
    compare(photos, tmp_path, methods=["ce"], seeds=1, **QUICK)
    one_run = len(steps)
    result = compare(photos, tmp_path, methods=["ce", "crt", "tau-norm"], seeds=2, **QUICK)
    assert len(steps) == 2 * one_run
    assert (result.ranked_on, len(result.rows)) == ("validation", 3)
    with pytest.raises(InputError, match="other epochs"):
        compare(photos, tmp_path, methods=["ce"], **QUICK | {"epochs": 3})


def test_a_diverging_method_is_left_out(photos, tmp_path, monkeypatch):
    monkeypatch.setattr(FocalLoss, "forward", lambda self, logits, labels: logits.sum() / 0)
    with pytest.warns(RotaframeWarning, match="focal is left out"):
        result = compare(photos, tmp_path, methods=["focal", "ce"], seeds=1, **QUICK)
    assert [row["method"] for row in result.rows] == ["ce"]
