# The identified linear controller alone. Q-learning never begins, so the model is refitted until the run ends.
default:
  policy: PDECnnPolicy
  n_timesteps: 20000
  learning_starts: 1000000000
  gradient_steps: 0
