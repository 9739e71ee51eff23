# For any PDE: where the tuning starts. Steps are the solver's, and gamma is per hold.
default: &start
  policy: MlpPolicy
  n_timesteps: 20000
  hold: 4
  scaling: true
  learning_rate_decay: true
  env_wrapper: sb3_hjdqn.experiments.history.behind_sensors
  buffer_size: 100000
  learning_starts: 1000
  train_freq: 4
  gradient_steps: 2
  batch_size: 128
  learning_rate: 0.002
  gamma: 0.97
  tau: 0.05
  policy_kwargs: dict(net_arch=[256, 256], activation_fn=nn.ReLU, optimizer_kwargs=dict(fused=True))
  noise_type: normal
  noise_std: 0.1

# Written by benchmarks/tune_rivals.py.

PDE-Lin1D-v0:
  <<: *start
  gamma: 0.9927
  learning_rate: 0.000673
  tau: 0.0371
  hold: 4
  noise_std: 0.294
  policy_kwargs: dict(net_arch=[256, 256], activation_fn=nn.ReLU, optimizer_kwargs=dict(fused=True))

PDE-Lin2D-v0:
  <<: *start
  gamma: 0.9980
  learning_rate: 0.000685
  tau: 0.0127
  hold: 8
  noise_std: 0.276
  policy_kwargs: dict(net_arch=[256, 256], activation_fn=nn.SiLU, optimizer_kwargs=dict(fused=True))

AllenCahn-v0:
  <<: *start
  gamma: 0.9866
  learning_rate: 0.00305
  tau: 0.0123
  hold: 8
  noise_std: 0.273
  policy_kwargs: dict(net_arch=[128, 128], activation_fn=nn.ReLU, optimizer_kwargs=dict(fused=True))
