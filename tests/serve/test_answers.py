"""What a model of a table says of rows that it should and should not trust."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from texts import tickets

from rotaframe import RotaframeWarning, train

pytestmark = pytest.mark.usefixtures("no_report")


def patients(count, seed):
    generator = np.random.default_rng(seed)
    is_ill = generator.random(count) < 0.1
    columns = {
        "age": generator.normal(50 + 12 * is_ill, 6),
        "level": generator.lognormal(4.6 + 0.7 * is_ill, 0.25),
        "debt": generator.lognormal(7, 0.5, count) * (generator.random(count) < 0.3),
        "ward": generator.choice(["north", "south"], count),
    }
    return pd.DataFrame(columns).assign(label=np.where(is_ill, "ill", "well"))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(patients(900, 0), tmp_path_factory.mktemp("patients"), quiet=True)


def test_labels_are_balanced_and_probabilities_follow_training(run):
    new = patients(2000, 1)
    found = run.predict(new, top_k=2, coverage=0.9)
    assert [e.label for e in found] == [e.label for e in run.predict(new, prior="uniform")]
    assert all(each.top[0][0] == each.label == each.candidates[0] for each in found)
    expected = sum(dict(each.top)["ill"] for each in found)
    assert expected == pytest.approx((new.label == "ill").sum(), rel=0.2)
    assert min(each.probability for each in found) < 0.3


@pytest.mark.parametrize(
    ("column", "change"),
    [
        ("level", lambda cells: cells / 13),
        ("age", lambda cells: 9999),
        ("age", lambda cells: np.nan),
        ("ward", lambda cells: "east"),
        ("ward", lambda cells: None),
    ],
)
def test_values_unlike_trainings_are_never_sure_and_their_column_is_named(run, column, change):
    new = patients(100, 1)
    new[column] = change(new[column])
    with pytest.warns(RotaframeWarning, match=f"range of training in {column} [^,]*;"):
        assert np.mean([each.status == "sure" for each in run.predict(new)]) < 0.03
    with pytest.warns(RotaframeWarning, match=f"in {column}"):
        run.count(new)


def test_usual_rows_raise_no_alarm_whatever_their_classes_and_company(run):
    new = patients(3000, 2)
    with warnings.catch_warnings(action="error"):
        alone = [each.status for each in run.predict(new)]
        run.predict(new[new.label == "ill"])
    assert alone.count("sure") > len(new) / 2
    with pytest.warns(RotaframeWarning, match="shifted"):
        among = run.predict(pd.concat([new, new.assign(age=9999)]))
    assert [each.status for each in among[: len(new)]] == alone


def test_what_is_kept_for_trust_holds_no_cell(run):
    kept = load_file(run.folder / "model/trust.safetensors")
    cells = patients(900, 0)[["age", "level", "debt"]].to_numpy().ravel()
    numbers = np.concatenate([each.ravel() for each in kept.values()])
    assert not np.isin(cells[cells > 0], numbers).any()
    assert (np.diff(kept["labels"]) >= 0).all()


def test_a_text_that_was_cut_is_not_sure(tiny_bert, tmp_path):
    texts, labels = tickets()
    run = train((texts, labels), tmp_path, backbone=tiny_bert, precision="fp32")
    sure = [
        t for t, e in zip(texts, run.predict(texts, sure=0.7), strict=True) if e.status == "sure"
    ]
    long = run.predict([f"{text} " * 900 for text in sure[:8]], sure=0.7)
    assert {each.status for each in long} - {"unknown"} == {"check"}


def test_a_goal_is_the_same_in_the_commands_and_in_python(run, shell, tmp_path):
    (new := patients(1500, 3)).to_csv(file := tmp_path / "new.csv", index=False)
    shell("predict", run.folder, file, "--goal", "precision=0.9", "--out", tmp_path / "p.csv")
    labels = pd.read_csv(tmp_path / "p.csv").label
    assert labels.tolist() == [each.label for each in run.predict(new, goal="precision=0.9")]
    found = json.loads(shell("evaluate", run.folder, file, "--goal", "precision=0.9", "--json")[1])
    assert found["goal"]["precision"] == (new.label[labels == "ill"] == "ill").mean() > 0.8
    (costs := tmp_path / "costs.csv").write_text("true,predicted,cost\nill,well,5\n")
    assert "Mean cost" in shell("evaluate", run.folder, file, "--costs", costs)[1]


def test_edited_predictions_are_never_replaced(run, shell, tmp_path):
    patients(9, 1).to_csv(tmp_path / "new.csv", index=False)
    command = ["predict", run.folder, tmp_path / "new.csv", "--out", out := tmp_path / "p.csv"]
    assert [shell(*command)[0] for _ in range(2)] == [0, 0]
    out.write_text(edited := out.read_text().replace("well", "ill", 1))
    status, _, err = shell(*command)
    assert (status, "your edits" in err, out.read_text()) == (1, True, edited)


def test_a_file_that_is_given_twice_counts_once(run, tmp_path):
    (new := patients(9, 1)).to_csv(tmp_path / "new.csv", index=False)
    assert run.count([tmp_path / "new.csv", tmp_path / "../" / tmp_path.name / "new.csv"]) == (
        run.count(new)
    )


@pytest.mark.parametrize("command", ["predict", "count", "embed", "evaluate"])
def test_flags_that_only_training_can_use_are_refused(run, shell, command):
    assert shell(command, run.folder, "new.csv", "--imbalance", 10)[0] == 2
    assert "decimal mark" in shell(command, "--help")[1]
