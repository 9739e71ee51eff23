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
  policy_kwargs: dict(net_arch=[256, 256], activation_fn=nn.ReLU, optimizer_kwargs=dict(fused=True, betas=(0.5, 0.999)))
  ent_coef: auto_0.02

# Written by benchmarks/tune_rivals.py.

PDE-Lin1D-v0:
  <<: *start
  gamma: 0.9833
  learning_rate: 0.00151
  hold: 2
  target_entropy: -3
  policy_kwargs: dict(net_arch=[256, 256], activation_fn=nn.ReLU, optimizer_kwargs=dict(fused=True, betas=(0.5, 0.999)))

PDE-Lin2D-v0:
  <<: *start
  gamma: 0.9946
  learning_rate: 0.000545
  hold: 3
  target_entropy: -19
  policy_kwargs: dict(net_arch=[256, 256], activation_fn=nn.SiLU, optimizer_kwargs=dict(fused=True, betas=(0.5, 0.999)))

AllenCahn-v0:
  <<: *start
  gamma: 0.9630
  learning_rate: 0.000627
  hold: 4
  target_entropy: -3
  policy_kwargs: dict(net_arch=[256, 256], activation_fn=nn.ReLU, optimizer_kwargs=dict(fused=True, betas=(0.5, 0.999)))
