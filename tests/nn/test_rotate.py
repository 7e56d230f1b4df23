import copy
import io
import pickle

import pytest
import torch
from safetensors.torch import load, save
from support import cosines, take_steps
from torch import nn
from torch.testing import assert_close

from rotaframe import RotatedHead, merge, rotate
from rotaframe.geometry import hyperspherical_energy
from rotaframe.nn import OGD, parameter_groups, rotation_penalty

EXACT = {
    **{
        m: {"method": m}
        for m in ("thin", "gram-schmidt", "householder", "lowdin", "cayley", "exp", "ogd")
    },
    "two-passes": {"method": "gram-schmidt", "passes": 2},
    "blocks": {"method": "cayley", "block_size": 5},
    "thin-blocks": {"block_size": 4},
    "sampled": {"sample": 0.5, "round_steps": 7},
}
OPTIMIZERS = {
    "sgd": lambda p: torch.optim.SGD(p, lr=0.1, momentum=0.9),
    "sgd-decay": lambda p: torch.optim.SGD(p, lr=0.1, momentum=0.9, weight_decay=5e-4),
    "adamw": lambda p: torch.optim.AdamW(p, lr=0.01),
}


def network():
    """A wide layer, a narrow one and a classifier."""
    return nn.Sequential(nn.Linear(12, 20), nn.Tanh(), nn.Linear(20, 8), nn.Tanh(), nn.Linear(8, 3))


def trained(model, inputs, steps=10):
    take_steps(model, torch.optim.AdamW(model.parameters(), lr=0.02), inputs, steps)
    return model


def test_the_posters_form_starts_from_a_random_rotation_that_decays():
    layer = nn.Linear(12, 6, bias=False)
    neurons = layer.weight.detach().clone()
    rotate(layer, "poster", classifier="rotate")
    (free,) = layer.parameters()
    lower, identity = torch.zeros(12, 12), torch.eye(12)
    lower[tuple(torch.tril_indices(12, 12, -1))] = free.detach()[0]
    skew = lower - lower.T
    assert 0.7 < free.detach().std() < 1.3
    assert_close(layer.weight, neurons @ (identity + skew) @ (identity - skew).inverse())
    before, free.grad = free.detach().clone(), torch.zeros_like(free)
    torch.optim.SGD(parameter_groups(layer, rotation_lr=0.2), lr=0.1, weight_decay=0.5).step()
    assert_close(free.detach(), 0.9 * before)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("variant", EXACT)
def test_rotations_alone_learn_and_keep_every_angle(variant, optimizer):
    original, inputs = network().requires_grad_(False), torch.randn(8, 12)
    model = copy.deepcopy(original)
    rotate(model, **EXACT[variant])
    assert_close(model(inputs), original(inputs))
    losses = take_steps(model, OPTIMIZERS[optimizer](model.parameters()), inputs, 50)
    assert losses[-1] < 0.9 * losses[0]
    plain = merge(model)
    for index in (0, 2):
        assert_close(
            cosines(plain[index].weight), cosines(original[index].weight), atol=2e-5, rtol=0
        )
    original.load_state_dict(plain.state_dict())
    assert_close(original(inputs), model(inputs))
    assert [type(layer) for layer in plain] == [type(layer) for layer in original]


@pytest.mark.parametrize("variant", [name for name in EXACT if name != "two-passes"])
def test_many_steps_or_merges_keep_the_cosines(variant):
    layer = nn.Linear(12, 8)
    before = cosines(layer.weight)
    options = EXACT[variant] | ({"round_steps": 1} if variant == "sampled" else {})
    rotate(layer, classifier="rotate", **options)
    kind = OGD if variant == "ogd" else torch.optim.SGD
    optimizer = kind(layer.parameters(), lr=0.5, momentum=0.9, weight_decay=5e-4)
    for _ in range(200):
        optimizer.zero_grad()
        (layer(torch.randn(4, 12)) * torch.randn(4, 8)).mean().backward()
        optimizer.step()
    assert (cosines(layer.weight) - before).abs().max() < 2e-5


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Conv1d(4, 6, 3, dilation=2), (4, 11)),
        (nn.Conv2d(4, 6, 3, groups=2, padding=1, padding_mode="reflect"), (4, 7, 7)),
        (nn.Conv2d(4, 4, 3, groups=4), (4, 7, 7)),
        (nn.Conv2d(4, 6, (3, 1), stride=2), (4, 7, 7)),
        (nn.Conv3d(2, 5, 2), (2, 4, 4, 4)),
    ],
)
def test_a_convolution_turns_whole_filters(layer, shape):
    before, inputs = layer.weight.detach().clone(), torch.randn(3, *shape)
    rotate(layer)
    plain = merge(trained(layer, inputs))
    assert_close(plain(inputs), layer(inputs))
    assert_close(cosines(plain.weight), cosines(before), atol=1e-5, rtol=0)
    assert not torch.allclose(plain.weight, before, atol=0.01)


def test_attention_trains_and_merges_on_both_of_its_paths():
    model = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)
    original, inputs = copy.deepcopy(model), torch.randn(3, 5, 8)
    report = rotate(model, classifier="rotate")
    assert {"self_attn.in_proj_weight", "self_attn.out_proj"} < set(report.turned)
    plain = merge(trained(model, inputs))
    assert not torch.allclose(plain.self_attn.in_proj_weight, original.self_attn.in_proj_weight)
    original.load_state_dict(plain.state_dict())
    with torch.no_grad():
        assert_close(model.eval()(inputs), original.eval()(inputs))


def test_attention_with_separate_projections():
    report = rotate(nn.MultiheadAttention(8, 2, kdim=4, vdim=6))
    assert set(report.turned) == {"q_proj_weight", "k_proj_weight", "v_proj_weight", "out_proj"}


def test_layers_that_share_a_weight_share_its_rotation():
    model = nn.Sequential(nn.Linear(6, 6), nn.Linear(6, 6), nn.Linear(6, 2))
    model[1].weight = model[0].weight
    rotate(model)
    plain = merge(trained(model, torch.randn(4, 6)))
    assert plain[0].weight is plain[1].weight


def test_what_cannot_be_rotated_is_named():
    model = nn.ModuleDict(
        {
            "table": nn.Embedding(6, 6),
            "tied": nn.Linear(6, 6),
            "memory": nn.LSTM(6, 6),
            "up": nn.ConvTranspose2d(2, 2, 2),
            "normed": nn.utils.parametrizations.weight_norm(nn.Linear(6, 6)),
            "lazy": nn.LazyLinear(3),
            "plain": nn.Linear(6, 6),
            "last": nn.Linear(6, 2),
        }
    )
    model["tied"].weight = model["table"].weight
    with pytest.warns(UserWarning, match="tied to table.*memory: LSTM"):
        report = rotate(model)
    assert list(report.turned) == ["plain"]
    assert set(report.left) == set(model) - {"plain"}


def test_a_graph_librarys_linear_layer_is_recognised():
    class Linear(nn.Module):
        __module__ = "torch_geometric.nn.dense.linear"

        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.randn(3, 5))

    assert list(rotate(nn.Sequential(Linear(), Linear())).turned) == ["0"]


def test_patterns_choose_layers():
    def turned(**patterns):
        model = nn.ModuleDict({"stem": nn.Linear(4, 4), "body": network()})
        return list(rotate(model, **patterns).turned)

    assert turned() == ["stem", "body.0", "body.2"]
    assert turned(include="body") == ["body.0", "body.2"]
    assert turned(exclude=["*.0", "stem"]) == ["body.2"]
    assert turned(include="body.4") == ["body.4"]
    with pytest.raises(ValueError, match="'bdy' matches no layer"):
        turned(include="bdy")
    with pytest.raises(ValueError, match="No layer can be rotated"):
        turned(exclude="*")


@pytest.mark.parametrize(
    "options", [{"method": "qr"}, {"sample": 1.5}, {"sample": 4, "block_size": 4}, {"passes": 0}]
)
def test_bad_options_leave_the_model_alone(options):
    model = network()
    with pytest.raises(ValueError, match=next(iter(options))):
        rotate(model, **options)
    assert type(model[0]) is nn.Linear


def test_rotating_twice_is_refused():
    rotate(model := network())
    with pytest.raises(ValueError, match="already rotated"):
        rotate(model)


def test_merging_a_copy_leaves_the_original_training():
    model, inputs = network(), torch.randn(4, 12)
    rotate(model)
    with torch.no_grad():
        before = model.eval()(inputs)
    frozen = merge(copy.deepcopy(model))
    trained(model.train(), inputs)
    assert_close(frozen(inputs), before)
    assert not torch.allclose(model(inputs), before)


@pytest.mark.parametrize("variant", EXACT)
def test_state_loads_into_a_differently_seeded_model(variant):
    first, second, inputs = network(), network(), torch.randn(4, 12)
    for model in (first, second):
        rotate(model, gain=True, **EXACT[variant])
    with torch.no_grad():
        second.eval()(inputs)
        second.load_state_dict(load(save(torch.enable_grad()(trained)(first, inputs).state_dict())))
        assert_close(second(inputs), first(inputs))
    assert_close(pickle.loads(pickle.dumps(first))(inputs), first(inputs))


@pytest.mark.parametrize("variant", EXACT)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_leaves_the_rotation_in_single_precision(variant, dtype):
    model, inputs = network(), torch.randn(4, 12)
    rotate(model, **EXACT[variant])
    expected = trained(model, inputs, 3)[2].weight
    with torch.autocast("cpu", dtype):
        assert_close(model[2].weight, expected)
        loss = model(inputs).float().sum()
    loss.backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
@pytest.mark.parametrize("method", ["thin", "cayley"])
def test_models_of_other_types_keep_them(dtype, method):
    model, inputs = network().to(dtype), torch.randn(4, 12, dtype=dtype)
    before = model(inputs)
    rotate(model, method)
    assert_close(merge(model)(inputs), before)


def test_evaluation_computes_each_weight_once_and_again_after_a_step():
    model, inputs, calls = network(), torch.randn(4, 12), []
    rotate(model)
    model[0].rotated["weight"].neurons.register_forward_hook(lambda *_: calls.append(1))
    for _ in range(2):
        trained(model.eval(), inputs, 1)
        calls.clear()
        with torch.no_grad():
            outputs = [model(inputs) for _ in range(3)]
        assert len(calls) == 1
        assert_close(outputs[-1], model(inputs))


@pytest.mark.parametrize("variant", ["thin", "blocks", "sampled"])
def test_it_compiles(variant):
    model, inputs = network(), torch.randn(4, 12)
    rotate(model, **EXACT[variant])
    eager = copy.deepcopy(model)
    for module in (eager, torch.compile(model, backend="aot_eager")):
        take_steps(module, OPTIMIZERS["sgd"](module.parameters()), inputs, 10)
    assert_close(model(inputs), eager(inputs), atol=1e-4, rtol=0)


def test_a_merged_model_exports_to_onnx_with_the_prior_removed_once():
    import onnxruntime

    model, inputs = nn.Sequential(nn.Linear(6, 6), RotatedHead(6, [90, 10])), torch.randn(2, 6)
    rotate(model)
    program = torch.onnx.export(merge(trained(model, inputs)).eval(), (inputs,), input_names=["x"])
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    assert_close(torch.tensor(session.run(None, {"x": inputs.numpy()})[0]), model.eval()(inputs))


def test_the_relaxed_penalty_keeps_angles_closer_than_no_constraint():
    drift = {}
    for method in ("relaxed", "unconstrained"):
        torch.manual_seed(0)
        model = network()
        before = cosines(model[0].weight)
        rotate(model, method)
        optimizer = OPTIMIZERS["sgd"](parameter_groups(model))
        take_steps(model, optimizer, torch.randn(16, 12), 100, rotation_penalty)
        drift[method] = (cosines(model[0].weight) - before).abs().max()
    assert drift["relaxed"] < drift["unconstrained"] / 3


def test_trainable_neurons_change_their_angles():
    model = network()
    before = cosines(model[0].weight)
    rotate(model, train_neurons=True)
    assert (cosines(trained(model, torch.randn(8, 12))[0].weight) - before).abs().max() > 0.05


def test_neurons_can_be_lengthened_first():
    model = nn.Sequential(nn.Linear(6, 4), nn.Linear(4, 2))
    before = model[0].weight.detach().clone()
    rotate(model, neuron_scale=4)
    torch.testing.assert_close(model[0].weight, 4 * before)


def test_the_gain_scales_a_layer_as_one():
    model = network()
    before = model[0].weight.norm(dim=1)
    rotate(model, gain=True)
    ratios = trained(model, torch.randn(8, 12))[0].weight.norm(dim=1) / before
    assert ratios.std() < 1e-5 < (ratios.mean() - 1).abs()


def test_refinements_lower_the_energy_and_set_unit_lengths():
    model = network()
    before = hyperspherical_energy(model[0].weight, half_space=True)
    rotate(model, energy_steps=50, unit_neurons=True)
    assert hyperspherical_energy(model[0].weight, half_space=True) < 0.97 * before
    assert_close(model[0].weight.norm(dim=1), torch.ones(20))


@pytest.mark.parametrize("method", ["thin", "cayley"])
def test_cls_opt_trains_as_many_numbers_for_any_number_of_classes(method):
    def trainable(classes):
        rotate(layer := nn.Linear(16, classes), method, classifier="only")
        return sum(p.numel() for p in layer.parameters() if p.requires_grad)

    assert trainable(3) == trainable(1000) == {"thin": 256, "cayley": 120}[method]


def test_sampling_resumes_in_mid_round():
    def fresh():
        rotate(model := network(), sample=4, round_steps=5)
        return model, torch.optim.AdamW(model.parameters(), lr=0.02)

    (model, optimizer), inputs = fresh(), torch.randn(8, 12)
    take_steps(model, optimizer, inputs, 7)
    torch.save([model.state_dict(), optimizer.state_dict()], saved := io.BytesIO())
    resumed = fresh()
    for part, state in zip(resumed, torch.load(io.BytesIO(saved.getvalue())), strict=True):
        part.load_state_dict(state)
    assert take_steps(*resumed, inputs, 9) == take_steps(model, optimizer, inputs, 9)


def test_a_new_round_keeps_the_outputs_and_clears_the_momentum():
    models, inputs = [network()], torch.randn(8, 12)
    models.append(copy.deepcopy(models[0]))
    for model, round_steps in zip(models, (100, 3), strict=True):
        rotate(model, sample=4, round_steps=round_steps)
        optimizer = OPTIMIZERS["sgd"](model.parameters())
        take_steps(model, optimizer, inputs, 3)
    waiting, renewed = (model[0].rotated["weight"].neurons for model in models)
    assert_close(models[1](inputs), models[0](inputs))
    assert not torch.equal(renewed.coordinates, waiting.coordinates)
    assert renewed.rotation.free not in optimizer.state


def test_a_convolutional_classifier_and_a_frozen_layer_are_left():
    model = nn.ModuleDict({name: nn.Conv2d(2, 2, 1) for name in ("stem", "body", "classifier")})
    model["stem"].requires_grad_(False)
    assert rotate(model).left == {"stem": "frozen", "classifier": "the classifier"}


@pytest.mark.parametrize("options", [{}, {"method": "cayley", "gain": True, "train_neurons": True}])
def test_a_classifier_of_many_classes_trains_without_building_its_weight(options):
    layer, inputs = nn.Linear(4, 40), torch.randn(2, 3, 4, requires_grad=True)
    rotate(layer, classifier="only", **options)
    layer, builds = pickle.loads(pickle.dumps(trained(layer, inputs))), []
    layer.rotated["weight"].register_forward_hook(lambda *_: builds.append(1))
    outputs = layer(inputs)
    assert not builds
    expected = inputs @ layer.weight.T + layer.bias
    assert_close(outputs, expected)
    wanted = [inputs, *(p for p in layer.parameters() if p.requires_grad)]
    pull = torch.randn_like(outputs)
    assert_close(*(torch.autograd.grad(each, wanted, pull) for each in (outputs, expected)))
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(layer(inputs), expected.bfloat16(), atol=0.05, rtol=0.05)
    assert_close(layer.bfloat16()(inputs.bfloat16()), expected.bfloat16(), atol=0.05, rtol=0.05)
