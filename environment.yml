name: sb3-hjdqn
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - fenics-dolfinx=0.11
  - python-gmsh
  - c-compiler
  - pytorch-cpu
  - numpy
  - scipy
  - pip
