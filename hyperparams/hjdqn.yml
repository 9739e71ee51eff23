# HJDQN's defaults come from the spaces, dt and the first data, so every PDE gets the same entry.
default:
  policy: PDECnnPolicy
  n_timesteps: 20000
