import torch as th

from sb3_hjdqn.soap import Soap


def fit(optimiser, inputs, steps, **options):
    th.manual_seed(1)
    goal, weights = inputs @ th.randn(inputs.shape[1], 4), th.zeros(inputs.shape[1], 4, requires_grad=True)
    optimiser = optimiser([weights], lr=0.05, betas=(0.9, 0.99), **options)
    for _ in range(steps):
        optimiser.zero_grad()
        (inputs @ weights - goal).square().mean().backward()
        optimiser.step()
    return weights.detach(), (inputs @ weights - goal).square().mean().item()


def test_a_matrix_too_large_to_rotate_gets_plain_adam():
    inputs = th.randn(50, 300, generator=th.Generator().manual_seed(0))
    th.testing.assert_close(fit(Soap, inputs, 10, eps=0)[0], fit(th.optim.Adam, inputs, 10, eps=0)[0], atol=1e-4, rtol=0)


def test_it_fits_correlated_features_of_very_different_sizes_far_better_than_adam():
    th.manual_seed(0)
    inputs = (th.randn(200, 12) * th.logspace(0, -3, 12)) @ th.linalg.qr(th.randn(12, 12))[0]
    assert fit(Soap, inputs, 200)[1] < fit(th.optim.Adam, inputs, 200)[1] / 10
