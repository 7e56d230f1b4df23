"""Verdicts, resuming, searching and the command."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from scipy import stats
from support import blobs

from rotaframe.cli.app import run
from rotaframe.models.networks import mlp
from rotaframe.studies.findings import Findings, Table
from rotaframe.studies.lab import Lab
from rotaframe.studies.opt import trials
from rotaframe.studies.opt.feeds import Feed
from rotaframe.studies.opt.search import Search, details_of
from rotaframe.studies.opt.variants import CP, VARIANTS
from rotaframe.studies.plots import against_the_first_row
from rotaframe.studies.progress import Progress
from rotaframe.studies.registry import STUDIES, Study
from rotaframe.studies.reproduce import reproduce
from rotaframe.tuning.recipes import Recipe, constant


@pytest.fixture
def lab(tmp_path):
    (tmp_path / "trials").mkdir()
    return Lab(tmp_path)


def problem(seed=0):
    train, held_out = (blobs([40] * 3, noise=3, seed=each) for each in (seed, 9))
    samples = (Feed.of_tensor(torch.tensor(x), y) for x, y in (train, held_out))
    recipe = Recipe(3, 20, 0.02, constant, "none")
    return trials.Problem("blobs", partial(mlp, 3, (16, 8)), *samples, recipe)


@pytest.mark.parametrize(
    ("ours", "lower_is_better", "verdict", "word"),
    [
        ([11, 21.1, 30.9], False, "held", "Ahead"),
        ([11, 21.1, 30.9], True, "did not hold", "Behind"),
        ([15, 19, 33], False, "inconclusive", "Within noise"),
        ([11, float("nan"), 31], False, "inconclusive", "Diverged"),
        (None, False, "not tested", "Not run"),
    ],
)
def test_a_claim_holds_only_beyond_noise(ours, lower_is_better, verdict, word):
    table = Table("", lower_is_better, ours={("old", "set"): [10, 20, 30]})
    table.ours |= {("new", "set"): ours} if ours else {}
    claim = table.beats("New is better.", ["new"], ["old"])
    assert (claim.verdict, claim.evidence.startswith(word)) == (verdict, True)


def test_a_lead_is_the_paired_t_interval_and_one_seed_proves_nothing():
    first, second = [3.0, 5.5, 4.0, 8.0], [1.0, 5.0, 1.0, 7.5]
    lead, margin = Table("", ours={"a": first, "b": second}).lead("a", "b")
    expected = stats.ttest_rel(first, second).confidence_interval()
    assert (lead - margin, lead + margin) == pytest.approx(tuple(expected))
    lone = Table("", ours={("a", ""): [99], ("b", ""): [1]})
    assert lone.beats("", ["a"], ["b"]).verdict == "inconclusive"


@pytest.mark.parametrize(("theirs", "verdict"), [(5, "did not hold"), (-1, "not tested")])
def test_a_tie_is_judged_against_the_published_lead(theirs, verdict):
    table = Table("", ours={("new", ""): [10.1, 19.9, 30], ("old", ""): [10, 20, 30]})
    table.quote("", {"new": theirs, "old": 0})
    assert table.beats("", ["new"], ["old"]).verdict == verdict


@pytest.mark.parametrize(
    ("behind", "verdict"), [(0.5, "held"), (1.1, "inconclusive"), (1.5, "did not hold")]
)
@pytest.mark.parametrize("theirs", [None, -0.5, 4])
def test_an_allowance_is_judged_by_itself_whatever_was_published(behind, verdict, theirs):
    new = [value - behind for value in (10.1, 19.9, 30)]
    table = Table("", ours={("new", ""): new, ("old", ""): [10, 20, 30]})
    table.quote("", {"new": theirs, "old": 0})
    assert table.beats("", ["new"], ["old"], allowance=1).verdict == verdict


def test_data_is_found_from_its_folder_or_from_above(tmp_path):
    (lists := tmp_path / "imagenet/train.txt").parent.mkdir()
    lists.touch()
    for given in (tmp_path, lists.parent, lists):
        assert Lab(tmp_path, given).find("other", "imagenet/train.txt") == lists
    assert Lab(tmp_path, lists.parent).look_for("other") is None


def test_a_trial_is_rerun_only_on_other_terms(lab):
    first = trials.accuracies(lab, problem(), {}, [0, 1])
    assert trials.accuracies(lab, problem(), {}, [0, 1]) == first
    assert len(list(lab.out.glob("trials/*.json"))) == 2
    longer = replace(problem(), recipe=replace(problem().recipe, epochs=4))
    for each, flags in ((problem(seed=1), {}), (problem(), {"lr": 0.1}), (longer, {})):
        trials.accuracies(lab, each, flags, [0])
    assert len(list(lab.out.glob("trials/*.json"))) == 5


def test_bf16_trials_are_rounded_and_kept_apart(lab):
    weight = replace(problem(), measure=lambda network, *_: network[1].weight.detach().sum().item())
    exact, rounded = (
        trials.accuracies(replace(lab, bf16=bf16), weight, VARIANTS[CP], [0])[0]
        for bf16 in (False, True)
    )
    assert 0 < abs(exact - rounded) < 0.1


def test_the_search_passes_over_settings_that_stall_or_diverge(lab):
    search = Search.one_at_a_time({"lr": (1e-9, 0.02, 1e12), "length": (1, 1e-9)})
    assert search.run(lab, problem(), {}).best["lr"] == 0.02
    seeds = {
        json.loads(file.read_text())["terms"]["seed"] for file in lab.out.glob("trials/*.json")
    }
    assert len(list(lab.out.glob("trials/*.json"))) == len(search)
    assert seeds.isdisjoint(lab.seeds(10))


def test_a_search_builds_on_the_best_of_each_round(lab):
    search = Search({"lr": 1e-9}, [[{"lr": 1e12}, {"lr": 0.02}], [{"weight_decay": 40}]])
    details = details_of({"row": search.run(lab, problem(), {})})
    best, tried = details["chosen"]["row"], details["tried"]["row"]
    assert (best, len(tried)) == ({"lr": 0.02}, len(search))
    assert tried[1]["validation_error"] is None
    assert tried[3]["flags"] == {"lr": 0.02, "weight_decay": 40}


def test_the_time_left_follows_the_pace_so_far():
    assert Progress(3).describe() == "Trial 1 of 3"
    assert Progress(3, [300]).describe() == "Trial 2 of 3, about 10 min left"


def test_a_resumed_study_counts_its_finished_trials(lab, capsys):
    trials.accuracies(lab, problem(), {}, [0])
    (resumed := Lab(lab.out)).progress.expected = 2
    capsys.readouterr()
    trials.accuracies(resumed, problem(), {}, [0, 1])
    assert capsys.readouterr().err.startswith("Trial 2 of 2, about ")


@pytest.mark.parametrize(
    ("scale", "verdict"), [("small", "Not tested at this scale"), ("medium", "Did not hold")]
)
def test_a_run_that_is_too_short_passes_no_verdict(scale, verdict, tmp_path, monkeypatch):
    table = Table("", ours={("old", ""): [10, 20, 30], ("new", ""): [1, 11.1, 20.9]})
    findings = Findings("", [table], [table.beats("New is better.", ["new"], ["old"])])
    study = Study(lambda _: findings, "", "CIFAR", medium=lambda _: findings)
    monkeypatch.setitem(STUDIES, "short", study)
    page = reproduce("short", Lab(tmp_path, scale=scale))
    assert f"**{verdict}:** New is better." in page
    assert "Behind: -9.0" in page


def test_a_study_says_which_trials_come_from_an_earlier_run(tmp_path, monkeypatch, capsys):
    def asks_twice(lab):
        for _ in range(2):
            values = lab.each_seed("trial", None, lab.seeds(), float)
        return Findings("", [Table("", ours={("row", ""): values})], [])

    monkeypatch.setitem(STUDIES, "twice", Study(asks_twice, ""))
    reproduce("twice", Lab(tmp_path, seed_count=2))
    assert "were read from" not in capsys.readouterr().err
    reproduce("twice", Lab(tmp_path, seed_count=3))
    assert "2 of 3 trials were read from" in capsys.readouterr().err


def test_one_failed_run_of_the_first_row_moves_no_other_in_the_plot():
    table = Table("", ours={("old", ""): [40, 41, 68], ("new", ""): [38, 39, 40]})
    (axes,) = against_the_first_row(table).axes
    seeds = [line.get_xdata().tolist() for line in axes.lines if line.get_label() == "One seed"]
    assert seeds == [[-1, 0, 27], [-3, -2, -1]]


def test_a_full_batch_holds_every_sample_once():
    samples = replace(Feed.of_tensor(torch.arange(5), np.arange(5) % 2), full_batches=3)
    draws = samples.sampler(5, seed=0).epoch(0)
    assert [samples(draw).inputs.tolist() for draw in draws] == [[0, 1, 2, 3, 4]] * 3


def test_the_command_lists_studies_and_writes_results(tmp_path, capsys):
    assert run(["reproduce"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == list(STUDIES)
    assert run(["reproduce", "opt-factorization", "--seeds=2", f"--out={tmp_path}"]) == 0
    assert "at the small scale" in capsys.readouterr().out
    written = {file.suffix for file in tmp_path.glob("opt-factorization*")}
    assert written == {".json", ".csv", ".md", ".png"}
    result = json.loads((tmp_path / "opt-factorization-small.json").read_text())
    assert (result["scale"], result["claims"][0]["verdict"]) == ("small", "held")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["rbl-tyo"], "Did you mean 'rbl-toy'"),
        (["opt-mlp"], "needs --data, a folder that holds mnist.npz"),
        (["opt-gcn", "--data=."], "needs cora.npz"),
        (["opt-gcn", "--data=nowhere"], "nowhere does not exist"),
        (["rbl-toy", "--seeds=0"], "at least 1"),
        (["rbl-toy", "--bf16"], "are for studies that train on a data set"),
        (["rbl-toy", "--rows", "rbl"], "are for studies that train on a data set"),
        (["rbl-toy", "--scale=medium"], "no medium scale. These have: rbl-cifar"),
    ],
)
def test_mistakes_get_one_clear_line(arguments, message, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run(["reproduce", *arguments]) == 1
    assert message in capsys.readouterr().err
