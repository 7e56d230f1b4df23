"""Goals and costs, on Gaussian classes whose best decisions are known."""

import numpy as np
import pytest
from sklearn.metrics import f1_score

from rotaframe import InputError, RotaframeWarning
from rotaframe.decide.costs import read_costs
from rotaframe.decide.priors import Classes
from rotaframe.decide.trust import Trust
from rotaframe.serve.request import Asked, Request


def scored(counts, seed, gap=2):
    labels = np.repeat(np.arange(len(counts)), counts)
    noise = np.random.default_rng(seed).normal(size=(len(labels), len(counts)))
    return (gap * (gap * np.eye(len(counts))[labels] + noise)).astype(np.float32), labels


def decided(counts, error=0, **asked):
    """The answers and labels of new samples, from a model whose logits are off by `error`."""
    logits, labels = scored(counts, seed=0)
    classes = Classes(tuple("abc"[: len(counts)]), np.array(counts), None)
    request = Request(classes, Trust.fit(logits + error, labels), (), Asked(**asked))
    logits, labels = scored(5 * np.array(counts), seed=1)
    return request.decision.scores(logits + error).argmax(1), labels


@pytest.mark.parametrize(("counts", "name"), [([400, 8000], ""), ([400, 5000, 200], ":a")])
def test_a_recall_or_a_precision_is_met_on_new_samples(counts, name):
    answers, labels = decided(counts, goal=f"recall{name}=0.8")
    assert (answers[labels == 0] == 0).mean() == pytest.approx(0.8, abs=0.05)
    answers, labels = decided(counts, goal=f"precision{name}=0.7")
    assert (labels[answers == 0] == 0).mean() == pytest.approx(0.7, abs=0.06)


@pytest.mark.parametrize("counts", [[5000, 200], [5000, 300, 100]])
def test_each_goal_is_best_by_its_own_measure(counts):
    goals = ("balanced", "accuracy", "f1")
    found = {goal: decided(counts, goal=goal) for goal in goals}
    for goal, measure in zip(
        goals,
        (
            lambda answers, labels: (np.bincount(labels, answers == labels) / counts).mean() / 5,
            lambda answers, labels: (answers == labels).mean(),
            lambda answers, labels: f1_score(labels, answers, average="macro"),
        ),
        strict=True,
    ):
        assert measure(*found[goal]) > max(measure(*each) for each in found.values()) - 0.01


def test_costs_are_near_the_least_though_the_logits_are_biased():
    def cost(answers, labels):
        return np.array([[0, 1], [20, 0]])[labels, answers].mean()

    logits, labels = scored([25000, 1000], seed=1)
    least = cost((logits + np.log([25, 20])).argmax(1), labels)
    assert cost(*decided([5000, 200], np.float32([3, 0]), costs={"b": 20})) < 1.1 * least


def test_a_goal_out_of_reach_is_said_to_be():
    with pytest.warns(RotaframeWarning, match="recall of 0.99 cannot be promised"):
        decided([500, 9], goal="recall=0.99")


@pytest.mark.parametrize("goal", ["recall=90", "recall", "best", "recall=0.9", "f1:owl"])
def test_a_bad_goal_is_explained(goal):
    with pytest.raises(InputError, match=r"--goal|Unknown class"):
        decided([9, 9, 9], goal=goal)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.csv", ",no,yes\nno,0,1\nyes,2.5,0\n"),
        ("c.csv", "\ufeffTrue;yes;no\r\nyes;;2,5\r\n;;\r\n"),
        ("c.csv", "Predicted,true,cost\nno,yes,2.5\n"),
        ("c.tsv", "class\tcost\nyes\t2.5\n"),
        ("c.json", '{"yes": {"no": 2.5}}'),
    ],
)
def test_costs_are_read_as_people_write_them(name, text, tmp_path):
    (tmp_path / name).write_text(text, "utf-8", newline="")
    assert read_costs(tmp_path / name, ["no", "yes"], None).tolist() == [[0, 1], [2.5, 0]]


@pytest.mark.parametrize("costs", ["missing.csv", {"owl": 1}, {"no": "much"}, {"no": np.nan}, 3])
def test_bad_costs_are_explained(costs):
    with pytest.raises(InputError, match="--costs"):
        read_costs(costs, ["no", "yes"], None)


def test_a_goal_that_flags_most_samples_is_warned_of():
    with pytest.warns(RotaframeWarning, match="of all samples must be given that class"):
        answers, _ = decided([20_000, 2000], goal="recall=0.999")
    assert answers.mean() > 0.5
