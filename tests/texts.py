"""Invented support tickets, and a text model small enough to make on the spot."""

import json

import numpy as np
import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

TOPICS = {
    "billing": "invoice refund charge payment",
    "delivery": "parcel courier late address",
    "login": "password locked account reset",
}
FILLER = "my the is please help again today why not very thanks hello"
MOST_TOKENS = 16


def tickets(counts=(40, 16, 8), seed=0):
    """Texts of three to five words on their class's topic among three others, and their labels."""
    generator = np.random.default_rng(seed)
    labels = np.repeat(list(TOPICS)[: len(counts)], counts).tolist()

    def ticket(label):
        on_topic = generator.choice(TOPICS[label].split(), generator.integers(3, 6))
        return " ".join(generator.permutation([*on_topic, *generator.choice(FILLER.split(), 3)]))

    return list(map(ticket, labels)), labels


def write_text_model(folder, pooling="mean_tokens", known="", family="Bert"):
    """A random encoder, laid out as sentence-transformers saves one, or bare if `pooling` is None.

    It takes the words of the tickets, or else only those that are `known`.
    """
    import transformers
    from transformers import PreTrainedTokenizerFast

    words = ["[PAD]", "[UNK]", "[CLS]", *(known or " ".join([FILLER, *TOPICS.values()])).split()]
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "[UNK]"))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing(
        "[CLS] $A", special_tokens=[("[CLS]", 2)]
    )
    special = {"pad_token": "[PAD]", "unk_token": "[UNK]"}
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special).save_pretrained(folder)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "max_position_embeddings": 32}
    sizes |= {"vocab_size": len(words), "num_hidden_layers": 2, "num_attention_heads": 2}
    config = getattr(transformers, f"{family}Config")(**sizes)
    torch.manual_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    if pooling is not None:
        steps = {"": "Transformer", "1_Pooling": "Pooling", "2_Normalize": "Normalize"}
        files = {
            "modules.json": [
                {"path": path, "type": f"sentence_transformers.models.{kind}"}
                for path, kind in steps.items()
            ],
            "1_Pooling/config.json": {f"pooling_mode_{pooling}": True},
            "sentence_bert_config.json": {"max_seq_length": MOST_TOKENS},
        }
        for name, content in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(json.dumps(content))
    return folder
