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
