"""Getting a rotated model back from disk."""

import warnings

import pytest
import torch
import transformers
from torch import nn
from torch.testing import assert_close

from rotaframe import RotatedHead, merge, rotate

TOKENS = torch.randint(8, (6, 4), generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def _forgetting_accelerate():
    from accelerate.state import AcceleratorState

    AcceleratorState._reset_state(reset_partial_state=True)
    yield
    AcceleratorState._reset_state(reset_partial_state=True)


def trainer_of(change, folder):
    config = transformers.BertConfig(
        vocab_size=8, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, num_labels=3
    )
    model = transformers.BertForSequenceClassification(config)
    if "head" in change:
        model.classifier = RotatedHead(8, [3, 2, 1])
    if "rotate" in change:
        rotate(model)
    arguments = transformers.TrainingArguments(
        folder, max_steps=2, save_steps=1, learning_rate=0.05, use_cpu=True, report_to=[]
    )
    rows = zip(TOKENS, [0, 0, 0, 1, 1, 2], strict=True)
    data = [{"input_ids": tokens, "labels": label} for tokens, label in rows]
    return transformers.Trainer(model, arguments, train_dataset=data)


@pytest.mark.parametrize("change", ["head", "rotate", "head and rotate"])
def test_a_trainers_model_is_saved_merged(change, tmp_path):
    trainer = trainer_of(change, tmp_path)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "from_pretrained will")
        trainer.train()
        merge(trainer.model).save_pretrained(tmp_path / "merged")
    loaded = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "merged")
    assert_close(loaded(TOKENS).logits, trainer.model.eval()(TOKENS).logits)
    with pytest.warns(UserWarning, match=r"merge\(model\).save_pretrained") as caught:
        trainer.save_model(tmp_path / "lost")
    assert caught[0].filename == __file__


@pytest.mark.filterwarnings("ignore:rotate left")
@pytest.mark.parametrize("options", [{}, {"method": "cayley", "gain": True}, {"sample": 2}])
def test_a_layer_that_started_at_zero_loads_into_a_twin_that_did_not(options):
    saved, twin = (nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 3), nn.Linear(3, 2)) for _ in "ab")
    nn.init.zeros_(saved[1].weight)
    rotate(saved, **options), rotate(twin, **options)
    with pytest.warns(UserWarning, match="1.weight was saved as zeros"):
        twin.load_state_dict(saved.state_dict())
    for parameter in (*saved.parameters(), *twin.parameters()):
        parameter.data += 0.1 * torch.randn_like(parameter)
    twin.load_state_dict(saved.state_dict())
    inputs = torch.randn(5, 4)
    assert_close(twin(inputs), saved(inputs))
