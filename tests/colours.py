"""Backbones that each see one colour, and images that take two of them to tell apart."""

import numpy as np

CORNERS = [(60, 60), (60, 190), (190, 60), (190, 190)]


def one_eyed(folder, channel, size):
    from transformers import ViTConfig, ViTImageProcessor, ViTModel

    shape = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "patch_size": 8}
    model = ViTModel(ViTConfig(num_hidden_layers=1, image_size=size, **shape))
    weight = model.embeddings.patch_embeddings.projection.weight.data
    weight[:, [other for other in range(3) if other != channel]] = 0
    model.embeddings.position_embeddings.data.normal_()
    model.save_pretrained(folder)
    ViTImageProcessor(size={"height": size, "width": size}).save_pretrained(folder)
    return folder


def patches(levels, counts, seed=0):
    """Classes of plain (red, green) patches. Their blue is noise."""
    generator, labels = np.random.default_rng(seed), np.repeat(np.arange(len(counts)), counts)
    colours = np.c_[levels, [128] * len(levels)][labels] + generator.normal(0, 8, (len(labels), 3))
    return np.tile(colours[:, None, None], (1, 8, 8, 1)).clip(0, 255).astype(np.uint8), labels
