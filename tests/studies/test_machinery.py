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
from rotaframe.studies.opt.cells import Cell, Search, fill
from rotaframe.studies.opt.feeds import Feed
from rotaframe.studies.opt.trials import Problem
from rotaframe.studies.opt.variants import CP, VARIANTS
from rotaframe.studies.plots import against_the_first_row
from rotaframe.studies.registry import STUDIES, Study
from rotaframe.studies.reproduce import reproduce
from rotaframe.tuning.recipes import Recipe, constant


def problem(seed=0):
    train, held_out = (blobs([40] * 3, noise=3, seed=each) for each in (seed, 9))
    samples = (Feed.of_array(torch.tensor(x), y) for x, y in (train, held_out))
    recipe = Recipe(3, 20, 0.02, constant, "none")
    return Problem("blobs", partial(mlp, 3, (16, 8)), *samples, recipe)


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
    table = Table("", style=".6f", ours={("a", ""): first, ("b", ""): second})
    low, high = stats.ttest_rel(first, second).confidence_interval()
    assert f"{(low + high) / 2:+.6f} ± {(high - low) / 2:.6f}" in table.beats("", "a", "b").evidence
    lone = Table("", ours={("a", ""): [99], ("b", ""): [1]})
    claim = lone.beats("", ["a"], ["b"])
    assert (claim.verdict, claim.evidence) == ("inconclusive", "One seed, and so no margin: +98.0.")


@pytest.mark.parametrize(("theirs", "verdict"), [(5, "did not hold"), (-1, "not tested")])
def test_a_tie_is_judged_against_the_published_lead(theirs, verdict):
    table = Table("", ours={("new", ""): [10.1, 19.9, 30], ("old", ""): [10, 20, 30]})
    table.published = {("new", ""): theirs, ("old", ""): 0}
    assert table.beats("", ["new"], ["old"]).verdict == verdict


@pytest.mark.parametrize(
    ("behind", "verdict"), [(0.5, "held"), (1.1, "inconclusive"), (1.5, "did not hold")]
)
@pytest.mark.parametrize("theirs", [None, -0.5, 4])
def test_an_allowance_is_judged_by_itself_whatever_was_published(behind, verdict, theirs):
    new = [value - behind for value in (10.1, 19.9, 30)]
    table = Table("", ours={("new", ""): new, ("old", ""): [10, 20, 30]})
    table.published = {} if theirs is None else {("new", ""): theirs, ("old", ""): 0}
    assert table.beats("", ["new"], ["old"], allowance=1).verdict == verdict


def test_data_is_found_from_its_folder_or_from_above(tmp_path):
    (lists := tmp_path / "imagenet/train.txt").parent.mkdir()
    lists.touch()
    for given in (tmp_path, lists.parent, lists):
        assert Lab(tmp_path, given).find("other", "imagenet/train.txt") == lists
    assert Lab(tmp_path, lists.parent).look_for("other") is None


def test_a_trial_is_rerun_only_on_other_terms(lab):
    first = problem().trials(lab, {}, [0, 1])
    assert problem().trials(lab, {}, [0, 1]) == first
    assert len(list(lab.out.glob("trials/*.json"))) == 2
    longer = replace(problem(), recipe=replace(problem().recipe, epochs=4))
    for each, flags in ((problem(seed=1), {}), (problem(), {"lr": 0.1}), (longer, {})):
        each.trials(lab, flags, [0])
    assert len(list(lab.out.glob("trials/*.json"))) == 5


def test_bf16_trials_are_rounded_and_kept_apart(lab):
    weight = replace(problem(), measure=lambda network, *_: network[1].weight.detach().sum().item())
    exact, rounded = (
        weight.trials(replace(lab, bf16=bf16), VARIANTS[CP], [0])[0] for bf16 in (False, True)
    )
    assert 0 < abs(exact - rounded) < 0.1


def searched(lab, *searches):
    """What a cell chose and tried. It must have run as many trials as it announced."""
    fill(lab, Table(""), {("row", ""): Cell(problem(), {}, searches, problem())}, range(1))
    assert len(lab.seconds) == lab.expected
    return lab.details["chosen"]["row"], lab.details["tried"]["row"]


def test_the_search_passes_over_settings_that_stall_or_diverge(lab):
    search = Search.one_at_a_time({}, {"lr": (1e-9, 0.02, 1e12), "length": (1, 1e-9)})
    assert searched(lab, search)[0]["lr"] == 0.02
    seeds = [json.loads(f.read_text())["terms"]["seed"] for f in lab.out.glob("trials/*.json")]
    assert sorted(seeds) == [0] + [1000] * len(search)


def test_a_search_builds_on_the_best_of_each_round(lab):
    search = Search({"lr": 1e-9}, [[{"lr": 1e12}, {"lr": 0.02}], [{"weight_decay": 40}]])
    best, tried = searched(lab, search)
    assert (best, len(tried)) == ({"lr": 0.02}, len(search))
    assert tried[1]["validation_error"] is None
    assert tried[3]["flags"] == {"lr": 0.02, "weight_decay": 40}


def test_a_second_search_starts_from_the_choice_of_the_first(lab):
    _, tried = searched(lab, Search({"lr": 1e-9}, [[{"lr": 0.02}]]), Search({"length": 2}, []))
    assert [each["flags"] for each in tried] == [{"lr": 0.02, "length": 2}]


def test_the_time_left_follows_the_pace_so_far(lab, capsys):
    lab.expected, lab.seconds = 3, [300]
    lab.once("next", None, lambda _: 0)
    assert capsys.readouterr().err == "Trial 2 of 3, about 0:10:00 left: next\n"


def test_a_stand_in_takes_the_papers_figures_and_a_gap_stays_empty():
    faces = Table.from_paper("opt-classifier", "Omniglot, for CASIA").published
    assert faces["CLS-OPT", "Omniglot, for CASIA, d = 512"] == 94.9
    assert faces["Oracle", "ImageNet, d = 128"] == 81.92
    assert ("OPT (GS)", "Wide CNN-9") not in Table.from_paper("opt-sampled").published


def test_a_resumed_study_counts_its_finished_trials(lab, capsys):
    problem().trials(lab, {}, [0])
    (resumed := Lab(lab.out)).expected = 2
    capsys.readouterr()
    problem().trials(resumed, {}, [0, 1])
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
            values = lab.each_seed({"trial": float}, lab.plan(), lab.seeds())["trial"]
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
    samples = replace(Feed.of_array(torch.arange(5), np.arange(5) % 2), full_batches=3)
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
