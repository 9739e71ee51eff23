# Sections 7.6 to 7.9 of the thesis. sigma is in the action's own units.
default: &published
  policy: PDECnnPolicy
  n_timesteps: 20000
  lipschitz_constant: 5
  tau: 0.001
  learning_rate: 0.01
  sigma: 0.1

PDE-Lin1D-v0:
  <<: *published
  lipschitz_constant: 10
  tau: 0.000001
  sigma: 1.0
  first_draw: uniform
