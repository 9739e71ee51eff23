"""A term that cannot be stored, and that DOLFINx assembles on each call."""

from collections.abc import Callable
from typing import Any

import numpy as np
import ufl
from dolfinx import fem
from scipy import sparse

from pde_envs.assembly.compiler import compiled
from pde_envs.assembly.forms import WrittenForm
from pde_envs.assembly.space import System
from pde_envs.discrete.nodes import selection
from pde_envs.problem import Array, Problem


class GeneralTerm:
    """Any form or functional, as a `Term`. `problem` and `role` serve to write it again in another process."""

    def __init__(self, written: WrittenForm, problem: Problem, role: str) -> None:
        self._written, self._origin, system = written, (problem, role), written.system
        self._numbers: dict[str, float] = {}  # of the parameters
        self.depends_on_time = written.depends_on_time
        residual = written.form
        if role == "functional":
            self._total = compiled(fem.form, written.form)
            residual = ufl.derivative(written.form, written.state, system.test)
        self._residual = compiled(fem.form, residual)
        # The term that vanishes keeps the form from being empty where the functional is linear.
        nothing = (
            system.domain.constant(0) * ufl.inner(system.trial, system.test) * ufl.dx if written.degree == 1 else 0
        )
        self._jacobian = compiled(fem.form, ufl.derivative(residual, written.state, system.trial) + nothing)
        self._matrix = fem.create_matrix(self._jacobian)
        self.rows = np.repeat(system.entries, np.diff(self._matrix.indptr))
        self.columns = system.entries[self._matrix.indices]
        self.gather = sparse.csr_array(selection(system.entries, system.size).T)
        self.spread = sparse.eye_array(len(self.rows), format="csr")

    def __reduce__(self) -> tuple[Any, ...]:
        return _written_again, self._origin, {"_numbers": self._numbers}

    def __deepcopy__(self, memo: dict[int, Any]) -> GeneralTerm:
        own = self._written
        written = WrittenForm(own.system, own.form, own.state, own.time, own.parameters)
        return GeneralTerm(written, *self._origin).with_numbers(self._numbers)

    def with_numbers(self, numbers: dict[str, float]) -> GeneralTerm:
        """It shares the compiled forms."""
        term = object.__new__(GeneralTerm)
        vars(term).update(vars(self), _numbers=numbers)
        return term

    def total(self, state: Array, time: Any) -> Any:
        return self._at(state, time, lambda: fem.assemble_scalar(self._total))

    def values(self, state: Array, time: Any) -> Array:
        return self._at(state, time, self._assemble_vector)

    def slopes(self, state: Array, time: Any) -> Array:
        return self._at(state, time, self._assemble_matrix)

    def _assemble_vector(self) -> Array:
        values = np.zeros(self.gather.shape[1])
        fem.assemble_vector(values, self._residual)
        return values

    def _assemble_matrix(self) -> Array:
        self._matrix.data[:] = 0
        fem.assemble_matrix(self._matrix, self._jacobian)
        return self._matrix.data.copy()

    def _at(self, state: Array, time: Any, assemble: Callable[[], Any]) -> Any:
        if state.ndim > 1:
            members = zip(state.T, np.broadcast_to(time, state.shape[1]), strict=True)
            return np.stack([self._at(*member, assemble) for member in members], axis=-1)
        self._written.state.x.array[:] = state[self._written.system.entries]
        self._written.time.value = time
        for name, parameter in self._written.parameters.items():
            parameter.value = self._numbers[name]
        return assemble()


def _written_again(problem: Problem, role: str) -> GeneralTerm:
    return GeneralTerm(WrittenForm.of(problem, role, System(problem)), problem, role)
