import copy
import subprocess
import sys
from collections import Counter

import geotorch
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from support import blobs, take_steps
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from rotaframe import RotatedHead, merge
from rotaframe.geometry import simplex

SHAPES = [(12, 5, "simplex"), (6, 6, "simplex"), (4, 9, "simplex"), (4, 9, "tight")]
OPTIMIZERS = {
    "sgd": lambda p: torch.optim.SGD(p, lr=0.5, momentum=0.9, weight_decay=0.1),
    "huge-steps": lambda p: torch.optim.SGD(p, lr=1e4),
    "adam": lambda p: torch.optim.Adam(p, lr=0.3, weight_decay=1.0),
    "decay-to-zero": lambda p: torch.optim.AdamW(p, lr=0.1, weight_decay=9.0),
}


def assert_orthonormal(head, tolerance=3e-5):
    rows = head.rotation.matrix()
    assert_close(rows @ rows.T, torch.eye(len(rows)), atol=tolerance, rtol=0)


@given(
    width=st.integers(2, 12), classes=st.integers(2, 12), method=st.sampled_from(["thin", "exp"])
)
def test_logits_come_from_the_weight_and_fold_into_a_linear_layer(width, classes, method):
    counts = torch.arange(1, classes + 1)
    head, inputs = RotatedHead(width, counts, method=method), torch.randn(2, 3, width)
    raw = head(inputs)
    assert_close(raw, inputs @ head.weight.T)
    assert_close(head.eval()(inputs), raw - (counts / counts.sum()).log())
    assert_close(head.train().to_linear()(inputs), head.eval()(inputs))


@pytest.mark.parametrize(
    ("method", "optimizer"),
    [*(("thin", name) for name in OPTIMIZERS), ("exp", "sgd"), ("exp", "adam")],
)
@pytest.mark.parametrize(("width", "classes", "frame"), SHAPES)
def test_the_frame_keeps_its_shape_under_any_optimiser(width, classes, frame, method, optimizer):
    head = RotatedHead(width, [5] * classes, method=method, frame=frame)
    take_steps(head, OPTIMIZERS[optimizer](head.parameters()), torch.randn(16, width), 60)
    assert_orthonormal(head)
    if classes <= width:
        papers = simplex(classes, width)
        assert_close(head.weight @ head.weight.T, papers @ papers.T, atol=5e-5, rtol=0)
    elif frame == "tight":
        assert_close(head.weight.norm(dim=1), torch.ones(classes), atol=5e-5, rtol=0)


@pytest.mark.parametrize("fill", [0.0, 1.0, 1e-30, 1e30])
def test_a_singular_free_matrix_is_repaired(fill):
    head = RotatedHead(8, [1] * 5)
    head.rotation.free.data.fill_(fill)
    head(torch.randn(3, 8)).square().sum().backward()
    assert_orthonormal(head)
    assert head.rotation.free.grad.isfinite().all()


def test_the_exponential_trains_exactly_as_geotorch_does():
    head = RotatedHead(7, [1] * 4, method="exp")
    start = head.weight.detach().clone()
    peer = nn.Linear(7, 7, bias=False)
    geotorch.orthogonal(peer, "weight", triv="expm")
    peer.weight = torch.eye(7)
    inputs, labels = torch.randn(32, 7), torch.randint(4, (32,))
    for module, logits in ((head, head), (peer, lambda x: peer(x) @ start.T)):
        optimizer = torch.optim.SGD(module.parameters(), lr=0.2, momentum=0.9, weight_decay=0.01)
        for _ in range(15):
            optimizer.zero_grad()
            F.cross_entropy(logits(inputs), labels).backward()
            optimizer.step()
    assert_close(head.weight, start @ peer.weight, atol=1e-4, rtol=0)
    assert not torch.allclose(head.weight, start, atol=0.05)


def test_the_fixed_head_has_nothing_to_train():
    assert not list(RotatedHead(8, [3, 2], method="fixed").parameters())


class Shapes(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.seen.append((function.__name__, getattr(result, "shape", ())))
        return result


@pytest.mark.parametrize(("width", "classes"), [(300, 10), (10, 300)])
def test_the_default_builds_no_large_square(width, classes):
    with Shapes() as shapes:
        RotatedHead(width, [1] * classes)(torch.randn(4, width)).sum().backward()
    assert max(torch.Size(shape).numel() for _, shape in shapes.seen) <= 3000


def test_equal_logits_favour_the_rare_class_by_the_prior_once():
    head = RotatedHead(4, [90, 10]).eval()
    for module in (head, merge(head), merge(nn.Sequential(head))):
        assert_close(module(torch.zeros(1, 4)).softmax(1), torch.tensor([[0.1, 0.9]]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_an_empty_class_is_never_predicted(dtype):
    head, inputs = RotatedHead(4, [30, 5, 0]).to(dtype), 10 * torch.randn(200, 4, dtype=dtype)
    assert head(inputs).isfinite().all()
    logits = head.eval()(inputs)
    assert logits.dtype == dtype
    assert logits.isfinite().all()
    assert (logits.argmax(1) != 2).all()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_leaves_the_rotation_in_single_precision(dtype):
    head, inputs = RotatedHead(32, [1] * 10), torch.randn(4, 32)
    with torch.autocast("cpu", dtype):
        weight, logits = head.weight, head(inputs)
    assert_close(weight, head.weight)
    assert_close(logits, head(inputs))


@torch.no_grad()
def test_evaluation_computes_the_map_once_and_again_after_any_change():
    head, inputs = RotatedHead(8, [3, 2, 1]).eval(), torch.randn(2, 8)
    changes = [
        lambda: None,
        lambda: head.rotation.free.add_(0.1),
        lambda: head.rotation.free.data.add_(0.1),
        lambda: head.load_state_dict(RotatedHead(8, [1, 1, 1]).state_dict()),
    ]
    for change in changes:
        change()
        with Shapes() as calls:
            outputs = [head(inputs) for _ in range(3)]
        assert sum("cholesky" in name for name, _ in calls.seen) == 1
        assert_close(outputs[-1], copy.deepcopy(head)(inputs))


def test_gradients_flow_in_eval_mode_after_inference():
    head, inputs = RotatedHead(8, [3, 2, 1]).eval(), torch.randn(2, 8)
    with torch.inference_mode():
        head(inputs)
    head(inputs).square().sum().backward()
    assert head.rotation.free.grad.any()


def test_state_loads_in_a_new_process_with_another_seed_and_prior(tmp_path):
    head, inputs = RotatedHead(4, [9, 5, 3, 2, 1, 1], frame="tight").eval(), torch.ones(2, 4)
    save_file(head.state_dict(), tmp_path / "head.safetensors")
    script = (
        "import torch, rotaframe, safetensors.torch as st\n"
        "head = rotaframe.RotatedHead(4, [1] * 6, frame='tight').eval()\n"
        "head.load_state_dict(st.load_file('head.safetensors'))\n"
        "st.save_file({'z': head(torch.ones(2, 4))}, 'out.safetensors')"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_close(load_file(tmp_path / "out.safetensors")["z"], head(inputs))


def test_it_compiles():
    head, inputs = RotatedHead(8, [3, 2, 1]), torch.randn(4, 8)
    compiled = torch.compile(head, backend="aot_eager")
    take_steps(compiled, torch.optim.SGD(head.parameters(), lr=0.1), inputs, 2)
    assert_close(compiled.eval()(inputs), head(inputs))


@pytest.mark.parametrize("method", ["thin", "exp", "fixed"])
@pytest.mark.parametrize(("width", "classes"), [(32, 6), (12, 20)])
def test_the_closed_form_classifies_a_long_tail_with_no_step(width, classes, method):
    counts = [200 // (1 + 3 * rank) + 3 for rank in range(classes)]
    features, labels = map(torch.tensor, blobs(counts, width, noise=0.3))
    head = RotatedHead(width, counts, method=method).fit(features + 5, labels).eval()
    features, labels = map(torch.tensor, blobs([30] * classes, width, noise=0.3, seed=1))
    assert (head(features + 5).argmax(1) == labels).float().mean() > 0.9
    assert_orthonormal(head)


@pytest.mark.parametrize(("width", "classes", "frame"), [(12, 5, "simplex"), (4, 9, "tight")])
def test_align_recovers_a_planted_rotation(width, classes, frame):
    planted = RotatedHead(width, [1] * classes, frame=frame).weight.detach()
    head = RotatedHead(width, [1] * classes, frame=frame).align(3 * planted + 1)
    assert_close(head.weight - head.weight.mean(0), planted - planted.mean(0), atol=1e-4, rtol=0)


@pytest.mark.parametrize("counts", [[5], [3, -1], [0, 0], [0.5, 0.5], [[1, 2]], {"a": 1, "b": 2}])
def test_bad_counts_are_refused(counts):
    with pytest.raises(ValueError, match="class_counts"):
        RotatedHead(4, counts)


def test_counts_may_be_a_counter_of_labels():
    assert RotatedHead(4, Counter([2, 0, 0])).class_counts.tolist() == [2, 0, 1]
