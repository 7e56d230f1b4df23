"""Each study on its data set's real layout, with tiny files and networks."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from formats import write_cifar, write_idx, write_modelnet, write_planetoid, write_shades

from rotaframe.models import networks
from rotaframe.studies.datasets import train_and_test
from rotaframe.studies.findings import Table
from rotaframe.studies.lab import Lab
from rotaframe.studies.opt import cnn, cnn_medium, few_shot, gcn, mlp
from rotaframe.studies.rbl import figures
from rotaframe.studies.registry import STUDIES
from rotaframe.tuning.recipes import OPT_POSTER, RECIPES

BRIEF = {"backbone": "resnet20", "image_size": 8, "epochs": 1, "projection": 8}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    digits = np.arange(60) % 10
    write_idx(root / "MNIST/raw", 255 * np.eye(16)[digits].reshape(-1, 4, 4), digits)
    write_planetoid(root / "planetoid", "pubmed")
    write_modelnet(root / "ModelNet40")
    write_cifar(root / "cifar-100-binary", classes=3, each=8)
    write_cifar(root / "cifar-10-batches-bin", classes=2, each=10)
    for split, counts in (("train", [12, 4, 2]), ("val", [2, 2, 2])):
        files = write_shades(root / "imagenet", counts, f"{split}/n0{{label}}/{{number}}.JPEG")
        name = f"ImageNet_LT_{split.replace('val', 'test')}.txt"
        (root / "imagenet" / name).write_text("".join(f"{file} {n}\n" for file, n in files))
    write_shades(root / "casia-webface", [6] * 3, "000004{label}/00{number}.jpg")
    for split in ("train", "test"):
        files = write_shades(
            root / "mini-imagenet/images", [20] * 5, split + "{label}_{number}.jpg"
        )
        rows = "".join(f"{file},n{split}{n}\n" for file, n in files)
        (root / f"mini-imagenet/{split}.csv").write_text(f"filename,label\n{rows}")
    return root


@pytest.fixture
def study(data, lab, shrink):
    """Runs a study with some sizes changed. It must run as many trials as it announces."""

    def call(name, scale="paper", data=data, **sizes):
        shrink(sizes)
        own = Lab(lab.out, data, scale, seed_count=1)
        findings = (STUDIES[name].medium if scale == "medium" else STUDIES[name].run)(own)
        assert len(own.seconds) == own.expected > 0
        lab.details = own.details
        return findings

    return call


def assert_whole(table):
    """Every published cell has a figure of ours, from a run that did not diverge."""
    assert table.published
    assert {place for place in table.published if "authors" not in place[0]} <= set(table.ours)
    assert np.isfinite(list(table.ours.values())).all()


@pytest.fixture
def long_cifar(tmp_path):
    """Enough images that the rarest class keeps one at a ratio of 200."""
    for folder in ("cifar-100-binary", "cifar-10-batches-bin"):
        write_cifar(tmp_path / folder, classes=2, each=200)
    return tmp_path


def test_table_1(study, long_cifar):
    sizes = {"rows": ["RBL", "Fixed"], "rows_at_other_ratios": ["RBL"]}
    (table,) = study("rbl-cifar", data=long_cifar, flags=BRIEF, **sizes).tables
    assert len(table.ours) == 8
    assert {("Fixed", "10 classes, 100"), ("RBL", "100 classes, 50")} <= set(table.ours)


def test_table_2(study):
    findings = study("rbl-imagenet", flags=BRIEF)
    assert findings.setup.startswith("ImageNet-LT: 18 images in 3 classes")
    assert sum(column == "All" for _, column in findings.tables[0].ours) == 11


def test_figures_3_to_5(study, lab):
    sizes = {"flags": BRIEF | {"epochs": 2}, "ratios": (2,), "widths": (8, 16)}
    study("rbl-curves", **sizes)
    (history,) = lab.details["ratio 2"]["Fixed"]
    assert [set(figures._CURVES) <= set(row) for row in history] == [True, True]
    (table,) = study("rbl-width", **sizes).tables
    assert (table.columns, len(table.ours)) == (["CIFAR-10, ratio 2", "CIFAR-100, ratio 2"], 4)


def test_the_mlp_table(study, monkeypatch):
    monkeypatch.setattr(mlp, "mlp", partial(networks.mlp, widths=(16, 8)))
    assert_whole(study("opt-mlp", epochs=1, batch_size=20, search_seeds=1).tables[0])


@pytest.mark.parametrize("module", [mlp, gcn])
def test_the_baseline_gets_as_many_tries_as_opt(module):
    assert len({len(search) for search in module.SEARCHES.values()}) == 1


@pytest.mark.parametrize("name", ["opt-cnn", "opt-ablation", "opt-sampled", "opt-energy"])
def test_the_cnn_tables(name, study, monkeypatch):
    narrow = partial(networks.plain_cnn, depth=1, widths=(4, 4, 4))
    monkeypatch.setattr(cnn, "_PLAIN_CNNS", dict.fromkeys(cnn._PLAIN_CNNS, narrow))
    monkeypatch.setattr(cnn, "_RESNETS", dict.fromkeys(cnn._RESNETS, partial(narrow, size=8)))
    monkeypatch.setattr(cnn, "_IMAGENET_RECIPE", replace(OPT_POSTER, epochs=1))
    monkeypatch.setattr(networks, "resnet18", partial(narrow, size=224))
    for table in study(name, size=8, steps=1).tables:
        assert_whole(table)


def test_the_gcn_learns_pubmeds_layout(study):
    findings = study("opt-gcn", steps=15, full_matrix_steps=15, search_seeds=1)
    assert findings.tables[0].ours["Baseline", "Pubmed"] == [100]
    assert len(findings.tables[0].ours) == 6
    assert findings.claims[0].verdict == "not tested"


def test_pointnet(study):
    (table,) = study("opt-pointnet", points=8, epochs=1).tables
    assert table.columns == ["ModelNet40"]
    assert_whole(table)


@pytest.mark.parametrize(
    ("accuracy", "verdict"), [(70, "did not hold"), (99, "not tested at this scale")]
)
def test_a_few_shot_tie_refutes_nothing_near_the_ceiling(accuracy, verdict):
    rows = {"Baseline": [0, 0, 0], "Baseline with OPT": [0.01, -0.01, 0]}
    table = Table("", ours={(row, ""): [accuracy + v for v in rows[row]] for row in rows})
    table.published = {("Baseline", ""): 62.53, ("Baseline with OPT", ""): 63.27}
    assert few_shot.improves(table, "Baseline", "").verdict == verdict


def test_few_shot_reads_mini_imagenet_or_omniglot(study, tmp_path):
    brief = {"largest_size": 16, "epochs": 1, "episodes": 4, "variant": "OPT (thin)"}
    (table,) = study("opt-few-shot", **brief).tables
    assert (table.columns, len(table.ours)) == (["mini-ImageNet"], 4)
    for part in ("background", "evaluation"):
        name = f"omniglot/images_{part}/{part}/character0{{label}}/{{number}}.png"
        write_shades(tmp_path, [20] * 5, name)
    assert_whole(study("opt-few-shot", data=tmp_path, **brief).tables[0])


@pytest.mark.parametrize("cosine", [False, True])
def test_episodes_keep_queries_apart_and_learn_from_the_support(cosine):
    labels = np.repeat(np.arange(8), 20)
    rows = few_shot.draw_episodes(labels, 30)
    assert all(len(np.unique(episode)) == 100 for episode in rows)
    assert (labels[rows] == labels[rows][..., :1]).all()
    noise = torch.randn(160, 8)
    assert few_shot.episode_accuracy((6 * torch.eye(8)[labels] + noise)[rows], cosine=cosine) > 95
    assert few_shot.episode_accuracy(noise[rows], cosine=cosine) < 28


def test_cls_opt_reads_imagenet_and_casia(study):
    (table,) = study("opt-classifier", epochs=1, largest_size=16).tables
    assert "CASIA, d = 1024" in table.columns
    assert_whole(table)


TINY = {"classes": 3, "trained": 4, "validated": 2, "size": 8, "epochs": 1}


@pytest.mark.parametrize(
    ("name", "rows"), [("opt-cnn", 4), ("opt-ablation", 4), ("opt-sampled", 2)]
)
def test_the_medium_cnn_studies_choose_fairly(name, rows, study, lab, monkeypatch):
    monkeypatch.setattr(networks, "cnn6", partial(networks.plain_cnn, depth=1, widths=(4, 4, 4)))
    findings = study(name, "medium", **TINY)
    assert_whole(findings.tables[0])
    assert len(findings.tables[0].ours) == rows
    assert {claim.verdict for claim in findings.claims} == {"inconclusive"}
    searches = lab.details.get("tried", {})
    assert len({len(tried) for tried in searches.values()}) == (name != "opt-ablation")
    for row, tried in searches.items():
        best = min(tried, key=lambda trial: trial["validation_error"])
        assert lab.details["chosen"][row] == best["flags"]


def test_every_row_of_the_medium_ablation_warms_up(study, lab):
    study("opt-ablation", "medium", **TINY)
    trials = [json.loads(file.read_text()) for file in lab.out.glob("trials/*.json")]
    assert [trial["terms"]["recipe"] for trial in trials] == [
        replace(RECIPES["opt"], epochs=1).described()
    ] * 4


def test_no_image_is_in_two_of_the_medium_splits(data):
    train, test = train_and_test(data / "cifar-100-binary")
    parts = cnn_medium.split_three_ways(train, test, trained=4, validated=2)
    assert [part.counts.tolist() for part in parts[:2]] == [[4] * 3, [2] * 3]
    labelled = [
        sorted((id(p), n) for m in manifests for p, n in zip(m.pictures, m.labels, strict=True))
        for manifests in (parts, (train, test))
    ]
    assert labelled[0] == labelled[1]


def test_cls_opt_on_a_wide_network(study, lab, tmp_path):
    write_shades(tmp_path, [10] * 3, "omniglot/Greek/character0{label}/{number}.png")
    sizes = {"epochs": 2, "size": 8, "channels": (4, 4), "hidden": 16, "width": 8}
    (table,) = study("opt-classifier", "medium", tmp_path, **sizes).tables
    assert np.isfinite(list(table.ours.values())).all()
    assert [len(tried) for tried in lab.details["tried"].values()] == [6, 6]


def test_rbl_against_fixed_and_logit_adjustment(study, long_cifar):
    findings = study("rbl-cifar", "medium", long_cifar, flags=BRIEF)
    (table,) = findings.tables
    assert_whole(table)
    assert findings.claims[-1].verdict == "not tested at this scale"
    assert table.published["RBL", "100 classes, 100"] == 53.1
