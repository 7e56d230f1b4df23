"""What the report says, against counts made by hand."""

import re

import numpy as np
import pandas as pd
import pytest

from rotaframe import train
from rotaframe.data.kinds.numbers import Vectors
from rotaframe.data.samples import Samples
from rotaframe.evaluation.charts import Axis
from rotaframe.evaluation.evidence import Evidence
from rotaframe.evaluation.metrics import Outcomes
from rotaframe.evaluation.summary import least_known, summarise


def evidence_of(confusion):
    pairs = np.repeat(list(np.ndindex(np.shape(confusion))), np.ravel(confusion), axis=0)
    samples = Samples.of(
        "x", Vectors(np.zeros((len(pairs), 1))), np.array(list("abc"))[pairs[:, 0]]
    )
    outcomes = Outcomes.of([np.eye(3)[pairs[:, 1]]], samples.labels)
    return Evidence(samples, outcomes, outcomes, outcomes, None, pairs[:, 1] == 0)


def words_of(run, section):
    page = (run.folder / "report.html").read_text(encoding="utf-8")
    part = page.split(f'id="{section}">')[1].split("</section>")[0]
    return " ".join(re.sub("<[^>]*>", "", part).split())


def test_the_commonest_mistake_leads_though_its_share_is_small():
    evidence = evidence_of([[70, 20, 0], [0, 8, 0], [1, 0, 1]])
    found = summarise(evidence, np.array([90, 8, 2]), as_in_training=False)
    assert found["mistakes"][0] == {"label": "a", "predicted": "b", "count": 20, "of": 90}
    assert (found["accuracy"], found["baseline"]) == pytest.approx((0.79, 0.9))
    assert found["rare_precision"] == pytest.approx(9 / 29)
    assert found["sure"] == pytest.approx({"share": 0.71, "right": 70 / 71})


def test_the_baseline_is_the_commonest_class_of_the_scored_samples():
    evidence = evidence_of([[1, 0, 0], [0, 8, 0], [0, 0, 1]])
    found = summarise(evidence, np.array([90, 8, 2]), as_in_training=False)
    assert (found["commonest"], found["baseline"]) == ("b", pytest.approx(0.8))


def test_a_cap_on_the_held_out_samples_does_not_flatter_precision():
    counts = np.array([900, 10, 10])
    capped, whole = (evidence_of([[9 * n, n, 0], [0, 10, 0], [0, 0, 10]]) for n in (1, 90))
    found = summarise(capped, counts, as_in_training=True)
    truth = summarise(whole, counts, as_in_training=False)
    for key in ("accuracy", "baseline", "rare_precision"):
        assert found[key] == pytest.approx(truth[key])


def test_more_is_asked_of_a_class_of_two_and_not_of_a_large_one_with_two_errors():
    rows = [
        {"trained": size, "tested": size, "hits": hits}
        for size, hits in ((80, 78), (10, 7), (2, 2), (400, 200))
    ]
    assert [row["trained"] for row in least_known(rows)] == [2, 10]


@pytest.mark.parametrize(
    "axis",
    [Axis(""), Axis("", 6, 16, "log"), Axis("", -0.3, 7.1, "linear"), Axis("", 0, 0, "linear")],
)
def test_ticks_lie_on_their_axis(axis):
    assert axis.ticks
    assert all(0 <= place <= 1 for place, _ in axis.ticks)


def test_a_wrong_row_is_shown_with_its_cells_and_its_number_in_a_spreadsheet(tmp_path):
    labels = np.repeat([0, 1], [150, 50])
    matrix = np.random.default_rng(0).normal(5 * labels[:, None], size=(200, 3))
    frame = pd.DataFrame(np.round(matrix, 2)).add_prefix("x").assign(label=labels)
    frame.loc[7, "label"] = frame.label.iloc[-1]
    frame.to_csv(tmp_path / "rows.csv", index=False)
    run = train(tmp_path / "rows.csv", tmp_path / "run")
    assert re.search(f"x1 {frame.x1[7]:g} [^R]*Row 9 of rows.csv", words_of(run, "suspects"))
    assert "Recall" in words_of(run, "rare-class").split("along this curve")[1]
    assert all(name in words_of(run, "ranking") for name in ("x0", "x1", "x2"))
    assert "treated as independent" in words_of(run, "summary")


def test_a_tuned_run_draws_a_point_for_each_epoch(photos, tiny_dino, tmp_path):
    run = train(photos, tmp_path, backbone=tiny_dino, tune="full", epochs=2)
    page = (run.folder / "report.html").read_text(encoding="utf-8")
    curves = re.findall('points="(.*?)"', page.split('id="training"')[1].split("</section>")[0])
    assert [len(points.split()) for points in curves] == [2, 2, 2]
    assert "validation samples were kept from training" in words_of(run, "summary")
