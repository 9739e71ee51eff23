import torch as th

from sb3_hjdqn.soap import Soap


def test_a_matrix_too_large_to_rotate_gets_plain_adam():
    th.manual_seed(0)
    gradients, results = th.randn(30, 300, 4), []
    for kind in (Soap, th.optim.Adam):
        weights = th.zeros(300, 4, requires_grad=True)
        optimiser = kind([weights], lr=0.05, betas=(0.9, 0.99), eps=0)
        for weights.grad in gradients:
            optimiser.step()
        results.append(weights)
    th.testing.assert_close(*results)


def test_a_constant_gradient_moves_every_singular_direction_at_the_same_speed():
    th.manual_seed(0)
    left, right = (th.linalg.qr(th.randn(5, 5))[0] for _ in range(2))
    weights = th.zeros(5, 5, requires_grad=True)
    weights.grad = left @ th.diag(th.logspace(1, -1, 5)) @ right
    optimiser = Soap([weights], lr=0.01, betas=(0.5, 0.5), eps=1e-3)
    for _ in range(100):
        before = weights.detach().clone()
        optimiser.step()
    th.testing.assert_close((before - weights) / 0.01, left @ right, atol=0.05, rtol=0)
