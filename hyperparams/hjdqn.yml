# HJDQN's defaults come from the spaces, dt and the first data, so every PDE gets the same entry.
default:
  policy: PDECnnPolicy
  n_timesteps: 20000

Pendulum-v1: &any_box
  policy: MlpPolicy
  n_timesteps: 20000

# examples/controlgym_pdes.py
CG-Linear-v0:
  <<: *any_box
  hold: 1  # the optimal controller does its work in about three steps
CG-Burgers-v0: *any_box

# benchmarks/locomotion.py. These tasks have gains and no state of rest, so a linear model is of no use.
HalfCheetah-v5: &locomotion
  policy: MlpPolicy
  n_timesteps: 100000
  learning_starts: 2000
  hold: 1
  gamma: 0.99
  lipschitz_constant: 40
  learning_rate: 0.002
  tau: 0.03
  batch_size: 128
  policy_kwargs: {initialisation: pca, net_arch: [128, 128], outputs: 8, headroom: 200}
  update: {loss: squared, residual: 0, origin_prior: 0, value_cap: null, rehearse: false}
Hopper-v5:
  <<: *locomotion
  hold: 3
  gamma: 0.995
  lipschitz_constant: 50
  policy_kwargs: {initialisation: pca, outputs: 8, headroom: 50}
  update: {loss: squared, origin_prior: 0, value_cap: null, rehearse: false, resume_search: false}
  exploration: {noise: 0.15}
