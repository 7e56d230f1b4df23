"""The papers' networks as backbones, to be trained from scratch."""

import json
from functools import partial
from pathlib import Path

from safetensors.torch import load_file, save_file
from torch import Tensor

from rotaframe.models import networks
from rotaframe.models.backbone import Backbone, Expects

_SMALL = Expects(size=64)
_ONLY_32_PX = Expects(size=32, size_step=None)

SCRATCH_NETWORKS: dict[str, tuple[networks.NetworkFactory, Expects]] = {
    "resnet20": (networks.resnet20, _SMALL),
    "resnet32": (networks.resnet32, _SMALL),
    "resnet18": (networks.resnet18, Expects(size=224)),
    "resnext50": (networks.resnext50, Expects(size=224)),
    "cnn6": (networks.cnn6, _ONLY_32_PX),
    "cnn9": (networks.cnn9, _ONLY_32_PX),
    "wide-cnn9": (networks.wide_cnn9, _ONLY_32_PX),
    "mlp": (
        partial(networks.mlp, widths=(3 * 28 * 28, 256, 256)),
        Expects(size=28, size_step=None),
    ),
}


class ScratchBackbone(Backbone):
    pretrained = False

    def __init__(self, name: str) -> None:
        super().__init__()
        build, self.expects = SCRATCH_NETWORKS[name]
        self.name = name
        self.network = build()[0]

    @classmethod
    def from_folder(cls, folder: Path, name: str) -> "ScratchBackbone":
        backbone = cls(name)
        backbone.network.load_state_dict(load_file(folder / "model.safetensors"))
        backbone.pretrained = True
        return backbone

    def feature_blocks(self, images: Tensor) -> dict[str, Tensor]:
        return {"last": self.network(images)}

    def save(self, folder: Path) -> None:
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps({"rotaframe_network": self.name}))
        state = {name: value.contiguous() for name, value in self.network.state_dict().items()}
        save_file(state, folder / "model.safetensors")

    def describe(self) -> str:
        return self.name
