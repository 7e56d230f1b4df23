"""The OPT poster's tables, which follow from its networks."""

import pytest
import torch
from torch import nn

from rotaframe import rotate
from rotaframe.models import networks
from rotaframe.models.backbone import block_widths
from rotaframe.models.catalog import open_backbone
from rotaframe.models.points import pointnet
from rotaframe.models.scratch import SCRATCH_NETWORKS
from rotaframe.nn import count_degrees_of_freedom, layer_energies, model_energy
from rotaframe.nn.measures import hidden_slots


@pytest.mark.parametrize(
    ("build", "sample", "count"),
    [
        (networks.cnn6, "plain", 257_984),
        (networks.cnn6, None, 1_358_527),
        (networks.cnn6, 1 / 4, 90_871),
        (networks.wide_cnn9, "plain", 2_992_832),
        (networks.wide_cnn9, None, 16_204_351),
        (networks.wide_cnn9, 1 / 4, 1_035_799),
        (networks.wide_cnn9, 1 / 8, 277_979),
        (networks.wide_cnn9, 1 / 16, 88_741),
        (networks.wide_cnn9, 16, 27_031),
        (networks.wide_cnn9, 3, 25_978),
        (networks.wide_cnn9, 0, 25_600),
        (networks.resnet18, "plain", 11_678_912),
        (networks.resnet18, None, 46_501_227),
        (networks.resnet18, 1 / 4, 3_393_483),
    ],
)
def test_the_posters_parameter_counts(build, sample, count):
    model = build()
    if sample != "plain":
        rotate(model, sample=sample)
    assert count_degrees_of_freedom(model) == count


def test_the_cayley_map_trains_exactly_the_counted_numbers():
    rotate(model := networks.cnn6(), "cayley")
    norms = sum(2 * m.num_features for m in model.modules() if isinstance(m, nn.BatchNorm2d))
    assert sum(p.numel() for p in model.parameters()) - norms == 1_358_527


@pytest.mark.parametrize(("width", "count"), [(128, 8_128), (512, 130_816), (1024, 523_776)])
def test_the_posters_cls_opt_counts(width, count):
    rotate(classifier := nn.Linear(width, 1000), "cayley", classifier="only")
    assert count_degrees_of_freedom(classifier) == count


@pytest.mark.parametrize(
    ("mean", "energy"),
    [(0, 3.5109), (1e-3, 3.5117), (1e-2, 3.5160), (2e-2, 3.5531), (3e-2, 3.6761)],
)
@torch.no_grad()
def test_the_posters_energy_table(mean, energy):
    draws = []
    for _ in range(8):
        model = networks.cnn6()
        for slot in hidden_slots(model):
            slot.weight.add_(mean)
        draws.append(model_energy(model, half_space=True))
    assert len(layer_energies(model)) == 7
    assert abs(torch.stack(draws).mean() - energy) < 3 * torch.stack(draws).std()


def test_resnet32_has_the_standard_size():
    assert sum(p.numel() for p in networks.resnet32(10).parameters()) == 464_154


@pytest.mark.parametrize("name", SCRATCH_NETWORKS)
def test_every_network_is_a_backbone(name):
    backbone = open_backbone(name)
    assert block_widths(backbone, backbone.expects.size)["last"] in (64, 256, 512, 2048)


def test_pointnet_takes_each_features_maximum_over_a_clouds_own_points():
    torch.manual_seed(0)
    pooling, clouds = pointnet().eval().features[0], torch.randn(3, 7, 3)
    expected = torch.stack([pooling.on_each_point(cloud).amax(0) for cloud in clouds])
    torch.testing.assert_close(pooling(clouds), expected)
