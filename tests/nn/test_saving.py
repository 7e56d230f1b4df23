"""Getting a rotated model back from disk."""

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
def test_a_trainers_model_loads_plain_however_it_was_saved_and_resumes_rotated(change, tmp_path):
    trainer = trainer_of(change, tmp_path)
    trainer.train()
    expected = trainer.model.eval()(TOKENS).logits
    merge(trainer.model).save_pretrained(tmp_path / "merged")
    trainer.save_model(tmp_path / "unmerged")
    for name in ("merged", "unmerged", "checkpoint-2"):
        loaded = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / name)
        assert_close(loaded(TOKENS).logits, expected)
    resumed = trainer_of(change, tmp_path)
    resumed.train(str(tmp_path / "checkpoint-1"))
    assert_close(resumed.model.eval()(TOKENS).logits, expected)


def test_a_state_without_the_plain_weights_loads_as_releases_saved_it():
    saved, twin = (nn.Sequential(nn.Linear(4, 5), RotatedHead(5, [3, 0, 1])).eval() for _ in "ab")
    rotate(saved, include="0"), rotate(twin, include="0")
    assert all(tensor.isfinite().all() for tensor in saved.state_dict().values())
    plain = ("0.weight", "1.weight", "1.bias")
    twin.load_state_dict({k: v for k, v in saved.state_dict().items() if k not in plain})
    inputs = torch.randn(5, 4)
    assert_close(twin(inputs), saved(inputs))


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
