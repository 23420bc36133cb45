import pytest
import torch

from medunet_monai import Muon


def step_of(gradient, memory_format=torch.contiguous_format):
    weight = torch.nn.Parameter(torch.zeros_like(gradient, memory_format=memory_format))
    weight.grad = gradient.contiguous(memory_format=memory_format)
    Muon([weight], lr=1).step()
    return -weight.detach()


@pytest.mark.parametrize("shape", [(16, 8, 3, 3), (64, 12, 1, 1), (40, 8, 2, 2)])
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_a_kernel_steps_along_the_polar_factor_of_its_gradient(shape, memory_format):
    torch.manual_seed(0)
    gradient = torch.randn(shape) * torch.logspace(-1, 0, shape[0])[:, None, None, None]
    left, _, right = torch.linalg.svd(gradient.flatten(1), full_matrices=False)
    step = step_of(gradient, memory_format)
    assert torch.cosine_similarity(step.flatten(), (left @ right).flatten(), dim=0) > 0.97
    assert 0.15 < step.square().mean().sqrt() < 0.25


def test_a_zero_gradient_moves_nothing():
    assert not step_of(torch.zeros(16, 8, 3, 3)).any()


@pytest.mark.parametrize("shape", [(16,), (2, 32, 1, 1)])
def test_vectors_and_thin_matrices_follow_adamw(shape):
    torch.manual_seed(0)
    ours, theirs = (torch.nn.Parameter(torch.ones(shape)) for _ in range(2))
    optimizers = Muon([ours], lr=0.01, weight_decay=0.1), torch.optim.AdamW([theirs], lr=0.01, weight_decay=0.1)
    for gradient in torch.randn(4, *shape):
        ours.grad, theirs.grad = gradient.clone(), gradient.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours, theirs)


def test_a_large_kernel_is_orthogonalised_in_blocks_of_filters():
    torch.manual_seed(0)
    gradient = torch.randn(180, 32, 3, 3)
    torch.testing.assert_close(step_of(gradient), torch.cat([step_of(half) for half in gradient.chunk(2)]))


@pytest.mark.parametrize("scale", [1e-9, 1, 1e6])
@pytest.mark.parametrize("rank", [1, 3])
def test_a_gradient_of_low_rank_gives_a_bounded_step_within_its_span(rank, scale):
    torch.manual_seed(0)
    gradient = (torch.randn(96, rank) @ torch.randn(rank, 2400) * scale).view(96, 96, 5, 5)
    strengths = torch.linalg.svdvals(step_of(gradient).flatten(1)) / (0.2 * 2400**0.5)
    assert 0.6 < strengths[rank - 1] <= strengths[0] < 1.3 and strengths[rank] < 0.01
