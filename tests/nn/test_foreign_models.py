"""Models that `rotate` was not written for."""

import copy

import pytest
import timm
import torch
import torchvision
import transformers
from torch.nn import functional as F
from torch.testing import assert_close

from rotaframe import merge, rotate


def resnet():
    return torchvision.models.resnet18(num_classes=4), torch.randn(4, 3, 32, 32), "fc"


def vit():
    model = timm.create_model("vit_tiny_patch16_224", img_size=32, depth=2, num_classes=4)
    return model, torch.randn(4, 3, 32, 32), "head"


def gpt2():
    config = transformers.GPT2Config(vocab_size=20, n_embd=16, n_layer=2, n_head=2, n_positions=8)
    return transformers.GPT2LMHeadModel(config), torch.randint(20, (4, 6)), "lm_head"


@pytest.mark.filterwarnings("error:rotate left")
@pytest.mark.parametrize("build", [resnet, vit, gpt2])
def test_it_trains_and_merges(build):
    def logits(module):
        output = module(inputs)
        return output.logits[:, -1] if build is gpt2 else output

    model, inputs, classifier = build()
    original = copy.deepcopy(model.eval().requires_grad_(False))
    assert rotate(model).left[classifier] == "the classifier"
    assert_close(logits(model), logits(original), atol=1e-4, rtol=0)

    optimizer, losses = torch.optim.AdamW(model.parameters(), lr=3e-4), []
    for _ in range(3):
        optimizer.zero_grad()
        losses.append(F.cross_entropy(logits(model), torch.arange(4)))
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0]
    original.load_state_dict(merge(model).state_dict())
    assert_close(logits(original), logits(model), atol=1e-4, rtol=0)
