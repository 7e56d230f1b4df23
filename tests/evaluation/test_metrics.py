import numpy as np
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score, f1_score

from rotaframe.decide.calibration import fit_inverse_temperature
from rotaframe.evaluation.metrics import Outcomes, score
from rotaframe.evaluation.ranking import Trial, rank


def gaussian_logits(counts, seed=0):
    """Exactly calibrated under a uniform prior."""
    labels = np.repeat(np.arange(len(counts)), counts)
    noise = np.random.default_rng(seed).normal(size=(len(labels), len(counts)))
    return torch.tensor(2 * (noise + 2 * np.eye(len(counts))[labels])).float(), labels


def test_scores_agree_with_scikit_learn_and_the_group_boundaries():
    logits, labels = gaussian_logits([50, 20, 10, 30])
    predicted = logits.argmax(1).numpy()
    scores = score(Outcomes.of(logits.split(7), labels), np.array([101, 100, 20, 19]))
    recalls = [(predicted[labels == c] == c).mean() for c in range(4)]
    assert scores["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(labels, predicted))
    assert scores["accuracy"] == pytest.approx((predicted == labels).mean())
    assert scores["macro_f1"] == pytest.approx(f1_score(labels, predicted, average="macro"))
    found = [scores[group] for group in ("many", "medium", "few")]
    assert found == pytest.approx([recalls[0], np.mean(recalls[1:3]), recalls[3]])


def test_two_classes_have_a_top_five_and_empty_groups_no_score():
    scores = score(Outcomes.of([torch.eye(2)], np.arange(2)), np.array([50, 30]))
    assert (scores["top5"], scores["many"], scores["few"]) == (1, None, None)


def test_intervals_cover_the_truth_about_as_often_as_they_claim():
    def scores(counts, seed):
        logits, labels = gaussian_logits(counts, seed)
        return score(Outcomes.of([logits], labels), np.ones(3))

    truth = scores([50_000] * 3, 0)["balanced_accuracy"]
    intervals = [
        scores([60, 30, 15], seed)["intervals"]["balanced_accuracy"] for seed in range(300)
    ]
    assert 0.92 < np.mean([low <= truth <= high for low, high in intervals]) < 0.995


def test_calibration_undoes_a_known_temperature():
    logits, labels = gaussian_logits([5000, 1000, 500])
    assert fit_inverse_temperature(5 * logits.numpy(), labels, balanced=True) == pytest.approx(
        0.2, rel=0.08
    )


def test_a_few_right_answers_do_not_become_certainty():
    logits = torch.eye(2).repeat(3, 1)
    sharpness = fit_inverse_temperature(logits.numpy(), np.tile([0, 1], 3), balanced=True)
    assert 0.8 < (sharpness * logits).softmax(1).max() < 0.97


def test_ranking_tells_a_real_gap_from_noise():
    logits, labels = gaussian_logits([300] * 3)

    def trials(noise):
        runs = [Outcomes.of([logits + noise * torch.randn(900, 3)], labels) for _ in range(3)]
        return [Trial(score(run, np.ones(3)), None, 1.0, labels, run.correct) for run in runs]

    rows = rank({"bad": trials(4), "good": trials(0.5), "twin": trials(0.5)})
    assert [row["verdict"] for row in rows] == ["best", "within noise", "worse"]
    assert rows[-1]["method"] == "bad"
