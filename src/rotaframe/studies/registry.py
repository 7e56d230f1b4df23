"""Every study of `rotaframe reproduce`."""

from collections.abc import Callable
from dataclasses import dataclass

from rotaframe.studies.findings import Findings
from rotaframe.studies.lab import Lab
from rotaframe.studies.opt import (
    classifier,
    cnn,
    cnn_medium,
    counts,
    factorization,
    few_shot,
    gcn,
    mlp,
    pointnet,
)
from rotaframe.studies.rbl import bound, figures, stability, tables, toy


@dataclass(frozen=True)
class Study:
    run: Callable[[Lab], Findings]
    summary: str
    data: str = "none"
    """The paper's data sets, and after "or" what stands in for them."""
    medium: Callable[[Lab], Findings] | None = None
    """What runs at the medium scale, if the study has one."""
    small_is_too_short: bool = False
    """Whether the small scale only checks the code, and so passes no verdict."""


STUDIES: dict[str, Study] = {
    "rbl-toy": Study(toy.run, "Figures 1, 2 and 6: features in a plane"),
    "rbl-bound": Study(bound.run, "Lemma 4.1, the Welch bound and Theorem 4.2"),
    "rbl-stability": Study(stability.run, "Theorems 4.5 and 4.7, beside twin runs"),
    "rbl-cifar": Study(
        tables.cifar,
        "Table 1: eleven methods, three ratios",
        "CIFAR",
        medium=tables.cifar_medium,
        small_is_too_short=True,
    ),
    "rbl-imagenet": Study(
        tables.imagenet, "Table 2: ResNeXt-50", "ImageNet-LT or plankton", small_is_too_short=True
    ),
    "rbl-curves": Study(
        figures.curves, "Figures 3 and 4: RBL against Fixed", "CIFAR-100", small_is_too_short=True
    ),
    "rbl-width": Study(
        figures.width, "Figure 5: the width of the features", "CIFAR", small_is_too_short=True
    ),
    "opt-counts": Study(counts.run, "The parameter tables"),
    "opt-factorization": Study(factorization.run, "Descent on two factors, and the nuclear norm"),
    "opt-mlp": Study(mlp.run, "MLPs: six variants and three regularisers", "MNIST"),
    "opt-cnn": Study(
        cnn.variants,
        "The same for CNNs and ResNets",
        "CIFAR-100",
        medium=cnn_medium.variants,
        small_is_too_short=True,
    ),
    "opt-ablation": Study(
        cnn.ablation,
        "UPT: free maps and free neurons",
        "CIFAR-100",
        medium=cnn_medium.ablation,
        small_is_too_short=True,
    ),
    "opt-sampled": Study(
        cnn.sampled,
        "S-OPT and its sampling dimension",
        "CIFAR-100, ImageNet",
        medium=cnn_medium.sampled,
        small_is_too_short=True,
    ),
    "opt-energy": Study(cnn.energy, "Error against the initial energy", "CIFAR-100"),
    "opt-gcn": Study(gcn.run, "A graph network", "Cora, Pubmed or Citeseer"),
    "opt-pointnet": Study(
        pointnet.run,
        "PointNet",
        "ModelNet40 or ModelNet10",
        medium=pointnet.run,
        small_is_too_short=True,
    ),
    "opt-few-shot": Study(
        few_shot.run,
        "Baseline and Baseline++",
        "mini-ImageNet or Omniglot",
        medium=few_shot.run,
        small_is_too_short=True,
    ),
    "opt-classifier": Study(
        classifier.run,
        "CLS-OPT with many classes",
        "ImageNet, CASIA-WebFace or Omniglot",
        medium=classifier.on_a_wide_network,
        small_is_too_short=True,
    ),
}
