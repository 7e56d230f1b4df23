import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from rotaframe.geometry import coherence, maps, simplex, tight_frame, welch_bound
from rotaframe.geometry.frames import mix_into_simplex


@given(classes=st.integers(2, 20), width=st.integers(1, 20))
def test_the_mixing_matrix_has_the_simplex_gram_matrix(classes, width):
    frame, mixing = simplex(classes, width), mix_into_simplex(torch.eye(classes), width)
    assert_close(mixing @ mixing.T, frame @ frame.T)
    assert_close(frame.norm(dim=1), torch.ones(classes))


@given(width=st.integers(2, 16), extra=st.integers(1, 30))
def test_tight_frames_are_tight_with_distinct_rows_of_equal_norm(width, extra):
    classes = width + extra
    frame = tight_frame(classes, width)
    assert_close(frame.norm(dim=1), torch.ones(classes))
    assert_close(frame.T @ frame, classes / width * torch.eye(width))
    assert (frame @ frame.T).fill_diagonal_(0).max() < 0.9999
    assert coherence(frame) >= welch_bound(classes, width) - 1e-6


def test_the_tight_frame_is_less_coherent_than_the_papers():
    papers = simplex(1000, 512) @ maps.householder(torch.randn(512, 1000)).T
    assert coherence(tight_frame(1000, 512)) < coherence(papers) / 2


@pytest.mark.parametrize("orthogonalise", [maps.householder, maps.gram_schmidt])
def test_qr_maps_equal_gram_schmidt_one_row_at_a_time(orthogonalise):
    free = torch.randn(140, 150, dtype=torch.float64)
    done = []
    for row in free:
        row = row - sum((row @ other) * other for other in done)
        done.append(row / row.norm())
    assert_close(orthogonalise(free), torch.stack(done))


def test_a_second_pass_repairs_gram_schmidt():
    left, right = (maps.householder(torch.randn(200, 200)) for _ in range(2))
    free = left * torch.logspace(0, -4, 200) @ right
    errors = [(maps.gram(maps.gram_schmidt(free, n)) - torch.eye(200)).abs().max() for n in (1, 2)]
    assert errors[1] < 1e-5 < errors[0]


@pytest.mark.parametrize(
    "start", [torch.eye(4), torch.arange(16.0).sin().view(4, 4) + torch.eye(4)]
)
@pytest.mark.parametrize("function", [maps.lowdin, maps.gram])
def test_written_out_gradients_are_right_even_at_an_orthogonal_start(function, start):
    assert torch.autograd.gradcheck(function, start.double().requires_grad_())


def test_cayley_follows_its_formula():
    generator, identity = maps.skew(torch.randn(10), 5), torch.eye(5)
    assert_close(generator, -generator.T)
    assert_close(
        maps.cayley(generator), (identity + generator / 2) @ (identity - generator / 2).inverse()
    )


def test_lowdin_is_exact_where_hundreds_of_singular_values_coincide():
    turn = torch.randn(300, 20) @ torch.randn(20, 300) / 2000
    free = torch.eye(300) + turn - turn.T
    expected = maps.polar(free.double()).float()
    torch.testing.assert_close(maps.lowdin(free), expected, atol=2e-6, rtol=0)
