# A starting point for any PDE. Not tuned: `hjdqn train --algo ddpg --optimize` searches from here.
default:
  policy: MlpPolicy
  n_timesteps: 20000
  normalize: true
  buffer_size: 100000
  learning_starts: 1000
  batch_size: 128
  learning_rate: lin_0.001
  gamma: 0.99
  tau: 0.02
  policy_kwargs:
    net_arch: [256, 256]
  noise_type: normal
  noise_std: 0.1
