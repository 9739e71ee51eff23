"""Regenerate the operator files that the wheel carries for users without DOLFINx."""

from pde_envs import problems
from pde_envs.assembly import assemble
from pde_envs.registration import STANDARD_PROBLEMS, packaged_operators

for name in STANDARD_PROBLEMS.values():
    assemble(getattr(problems, name)).save(packaged_operators(name))
