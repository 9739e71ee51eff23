name: sb3-hjdqn
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14  # as in .python-version; DOLFINx has no build for 3.15 yet
  - fenics-dolfinx=0.11
  - python-gmsh
  - sqlite>=3.46  # Gmsh needs it, and the solver would pick an old one that breaks `import sqlite3`
  - c-compiler
  - numpy
  - scipy
  - pip
