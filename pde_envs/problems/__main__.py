"""Regenerate the operator files that the wheel carries: all, or those of the problems that are named."""

import sys

from pde_envs import problems
from pde_envs.assembly import assemble
from pde_envs.discrete.attractor import settled
from pde_envs.packaged import packaged_operators
from pde_envs.registration import BENCHMARKS, STANDARD_PROBLEMS

chosen = sys.argv[1:] or [*STANDARD_PROBLEMS, *BENCHMARKS]
for env_id in chosen:
    if name := STANDARD_PROBLEMS.get(env_id):
        assemble(getattr(problems, name)).save(packaged_operators(name))
        continue
    benchmark = BENCHMARKS[env_id]
    for settings in benchmark.packaged:
        settled(assemble(benchmark.problem(settings))).save(benchmark.file(settings))
