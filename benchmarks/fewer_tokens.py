"""What a vision transformer loses by working on fewer tokens: merged ones, or a smaller input.

Accuracy is cross-validated on the training images. Speed is by processor time, on one thread.
"""

import time

import numpy as np
import torch
from feature_sets import MOST_IMAGES, parser_with_folders
from rotaframe.methods.parts import parts_of
from rotaframe.methods.selection import fit_as_chosen
from torch import nn
from torch.nn import functional as F

from rotaframe.data.class_sizes import balanced_weights
from rotaframe.data.splits import at_most_per_class
from rotaframe.encoders.extraction import extract_cached
from rotaframe.runs.planning.plan import preprocessing_for
from rotaframe.runs.planning.preparation import prepare

BACKBONE = "timm/vit_base_patch16_224.augreg_in21k"
SIZE, SMALLER_SIZE = 160, 128
MERGED_IN_A_BLOCK = 7
SPLITS = 3


class Merging(nn.Sequential):
    """After Bolya et al. (2023), but between blocks, and by the likeness of the tokens themselves.

    Patches are dealt into two halves. Those of the first that are most like one of the second join
    it. Attention counts a token once for each patch that it holds.
    """

    def forward(self, tokens):
        sizes = torch.ones(*tokens.shape[:2], 1)
        for block in self:
            tokens = block(tokens, attn_mask=sizes.log().mT[:, None])
            sums = torch.cat([tokens * sizes, sizes], dim=2)
            directions = F.normalize(tokens, dim=2)
            likeness, partners = (directions[:, 1::2] @ directions[:, 2::2].mT).max(2)
            order = likeness.argsort(descending=True)
            given, partners = (
                sums[:, 1::2].take_along_dim(order[..., None], 1),
                partners.gather(1, order),
            )
            merged, kept = given.tensor_split([MERGED_IN_A_BLOCK], dim=1)
            targets = partners[:, :MERGED_IN_A_BLOCK, None].expand_as(merged)
            sums = torch.cat([sums[:, :1], kept, sums[:, 2::2].scatter_add(1, targets, merged)], 1)
            tokens, sizes = sums[..., :-1] / sums[..., -1:], sums[..., -1:]
        return tokens


def share_right(encoder, samples, features, method):
    """(N,) how often each image is right when held out."""
    right = np.zeros(len(samples))
    for split in range(SPLITS):
        (part,) = parts_of([encoder], samples, features, split)
        logits = fit_as_chosen(method, part.folds, 0, {}).logits
        rows = part.folds.held_out
        right[rows] += logits.argmax(1).numpy() == samples.labels[rows]
    return right / SPLITS


def seconds_for(encoder, samples, machine):
    inputs = torch.from_numpy(encoder.preprocess(samples.take(np.arange(10))))
    started = time.process_time()
    encoder.infer(inputs, machine)
    return time.process_time() - started


def main() -> None:
    arguments = parser_with_folders(__doc__).parse_args()
    options = {"backbone": BACKBONE, "image_size": SIZE}
    prepared = prepare(arguments.data / "cifar100-lt100/train", None, None, options)
    machine, train = (
        prepared.machine.working_in(prepared.plan[0].precision),
        prepared.splits["train"],
    )
    samples = train.take(at_most_per_class(train.labels, MOST_IMAGES, seed=0))
    encoders = {
        name: prepared.candidates[0].encoder(preprocessing_for(prepared.facts.images[0], size))
        for name, size in (("whole", SIZE), ("merged", SIZE), ("smaller", SMALLER_SIZE))
    }
    network = encoders["merged"].backbone.network
    network.blocks = Merging(*network.blocks)

    right = {}
    for name, encoder in encoders.items():
        features, _ = extract_cached(encoder, samples, machine, arguments.cache)
        right[name] = share_right(encoder, samples, features, prepared.method)
    torch.set_num_threads(1)
    rounds = [[seconds_for(e, samples, machine) for e in encoders.values()] for _ in range(7)]
    seconds, weights = np.median(rounds, axis=0), balanced_weights(samples.labels)
    for name, speed in zip(encoders, seconds[0] / seconds, strict=True):
        changes = right[name] - right["whole"]
        change = weights @ changes
        error = np.linalg.norm(weights * (changes - change))
        print(
            f"{name}: {weights @ right[name]:.1%}, {change:+.2%} ± {error:.2%}, {speed:.2f} times"
        )


if __name__ == "__main__":
    main()
