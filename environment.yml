name: sb3-hjdqn
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - fenics-dolfinx=0.11
  - python-gmsh
  - sqlite>=3.46  # Gmsh needs it, and the solver would pick an old one that breaks `import sqlite3`
  - c-compiler
  - pytorch-cpu
  - numpy
  - scipy
  - pip
