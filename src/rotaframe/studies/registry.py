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
    small_suffices: bool = False
    """Whether a study on data is long enough at the small scale to pass a verdict."""


STUDIES: dict[str, Study] = {
    "rbl-toy": Study(toy.run, "Figures 1, 2 and 6: features in a plane"),
    "rbl-bound": Study(bound.run, "Lemma 4.1, the Welch bound and Theorem 4.2"),
    "rbl-stability": Study(stability.run, "Theorems 4.5 and 4.7, beside twin runs"),
    "rbl-cifar": Study(
        tables.cifar, "Table 1: eleven methods, three ratios", "CIFAR", tables.cifar
    ),
    "rbl-imagenet": Study(tables.imagenet, "Table 2: ResNeXt-50", "ImageNet-LT or plankton"),
    "rbl-curves": Study(figures.curves, "Figures 3 and 4: RBL against Fixed", "CIFAR-100"),
    "rbl-width": Study(figures.width, "Figure 5: the width of the features", "CIFAR"),
    "opt-counts": Study(counts.run, "The parameter tables"),
    "opt-factorization": Study(factorization.run, "Descent on two factors, and the nuclear norm"),
    "opt-mlp": Study(
        mlp.run, "MLPs: six variants and three regularisers", "MNIST", small_suffices=True
    ),
    "opt-cnn": Study(
        cnn.variants, "The same for CNNs and ResNets", "CIFAR-100", cnn_medium.variants
    ),
    "opt-ablation": Study(
        cnn.ablation, "UPT: free maps and free neurons", "CIFAR-100", cnn_medium.ablation
    ),
    "opt-sampled": Study(
        cnn.sampled, "S-OPT and its sampling dimension", "CIFAR-100, ImageNet", cnn_medium.sampled
    ),
    "opt-energy": Study(
        cnn.energy, "Error against the initial energy", "CIFAR-100", small_suffices=True
    ),
    "opt-gcn": Study(gcn.run, "A graph network", "Cora, Pubmed or Citeseer", small_suffices=True),
    "opt-pointnet": Study(pointnet.run, "PointNet", "ModelNet40 or ModelNet10", pointnet.run),
    "opt-few-shot": Study(
        few_shot.run, "Baseline and Baseline++", "mini-ImageNet or Omniglot", few_shot.run
    ),
    "opt-classifier": Study(
        classifier.run,
        "CLS-OPT with many classes",
        "ImageNet, CASIA-WebFace or Omniglot",
        classifier.on_a_wide_network,
    ),
}
