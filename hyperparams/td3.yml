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
  target_policy_noise: 0.03

# examples/controlgym_pdes.py. Pendulum-v1 has rl-zoo3's own tuned entry.
CG-Linear-v0:  # the best of twelve trial runs
  <<: *start
  hold: 2
  gamma: 0.7
  learning_rate: 0.001
  noise_std: 0.3
CG-Burgers-v0:
  <<: *start
  hold: 1

# Written by benchmarks/tune_rivals.py.

PDE-Lin1D-v0:
  <<: *start
  gamma: 0.9939
  learning_rate: 0.00147
  tau: 0.0307
  hold: 4
  noise_std: 0.166
  target_policy_noise: 0.0401
  policy_kwargs: dict(net_arch=[128, 128], activation_fn=nn.SiLU, optimizer_kwargs=dict(fused=True))

PDE-Lin2D-v0:
  <<: *start
  gamma: 0.9932
  learning_rate: 0.00107
  tau: 0.0641
  hold: 4
  noise_std: 0.26
  target_policy_noise: 0.0862
  policy_kwargs: dict(net_arch=[64, 64], activation_fn=nn.SiLU, optimizer_kwargs=dict(fused=True))

AllenCahn-v0:
  <<: *start
  gamma: 0.9980
  learning_rate: 0.00231
  tau: 0.0105
  hold: 6
  noise_std: 0.198
  target_policy_noise: 0.0224
  policy_kwargs: dict(net_arch=[256, 256], activation_fn=nn.ReLU, optimizer_kwargs=dict(fused=True))

ReactingRod-v0:
  <<: *start
  gamma: 0.9980
  learning_rate: 0.000657
  tau: 0.127
  hold: 3
  noise_std: 0.186
  target_policy_noise: 0.0117
  policy_kwargs: dict(net_arch=[64, 64], activation_fn=nn.SiLU, optimizer_kwargs=dict(fused=True))

NoisyTransportSensors-v0:
  <<: *start
  gamma: 0.9956
  learning_rate: 0.000513
  tau: 0.112
  hold: 1
  noise_std: 0.107
  target_policy_noise: 0.0224
  policy_kwargs: dict(net_arch=[128, 128], activation_fn=nn.ReLU, optimizer_kwargs=dict(fused=True))

KuramotoSivashinsky-v0:
  <<: *start
  gamma: 0.9700
  learning_rate: 0.002
  tau: 0.05
  hold: 4
  noise_std: 0.1
  target_policy_noise: 0.03
  policy_kwargs: dict(net_arch=[256, 256], activation_fn=nn.ReLU, optimizer_kwargs=dict(fused=True))
