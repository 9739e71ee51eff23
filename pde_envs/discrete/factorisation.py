"""LU factorisations of matrices that share one sparsity pattern, by the fastest routine for its bandwidth."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import splu

from pde_envs.discrete.operators import Indices
from pde_envs.errors import SolverError
from pde_envs.problem import Array

# Up to this bandwidth, LAPACK factorises faster than SuperLU. SuperLU's factors are the faster to reuse.
WIDEST_BAND = 70
SINGULAR = "the matrix of the time step is singular; try another dt"


class Solve(Protocol):
    def __call__(self, right_side: Array, trans: str = "N") -> Array:
        """Solve for one vector or for the columns of a matrix; with the transpose if `trans` is "T"."""


class Pattern:
    """Entry k of a matrix, at `(rows[k], columns[k])`, is summed into `slots[k]` of a flat array of `size` numbers."""

    factorise: Callable[[Array], Solve]

    def __init__(self, rows: Indices, columns: Indices, nodes: int, *, factorised_once: bool) -> None:
        rows, columns = rows.astype(np.int64), columns.astype(np.int64)
        self._nodes, self._band = nodes, int(abs(rows - columns).max())
        if self._band <= 1:
            self.size, self.slots = 3 * nodes, (1 + columns - rows) * nodes + np.minimum(rows, columns)
            self.factorise = self._tridiagonal
        elif self._band <= WIDEST_BAND and not factorised_once:
            height = 3 * self._band + 1
            self.size, self.slots = height * nodes, columns * height + 2 * self._band + rows - columns
            self.factorise = self._banded
        else:
            positions, self.slots = np.unique(columns * nodes + rows, return_inverse=True)
            self.size = len(positions)
            self._structure = positions % nodes, np.searchsorted(positions, np.arange(nodes + 1) * nodes)
            self.factorise = self._sparse

    def factorise_each(self, flats: Array) -> Solve:
        """Column i of `flats` is the matrix for column i of the right side."""
        if self._band > 1:
            solves = [self.factorise(flat) for flat in flats.T.copy()]
            return lambda right_side, trans="N": np.column_stack(
                [solve(column, trans) for solve, column in zip(solves, right_side.T, strict=True)]
            )
        # Tridiagonal blocks along a diagonal are one tridiagonal matrix.
        solve = self._tridiagonal(flats.reshape(3, self._nodes, -1).transpose(0, 2, 1).ravel())
        return lambda right_side, trans="N": solve(right_side.T.ravel(), trans).reshape(-1, self._nodes).T.copy()

    def _tridiagonal(self, flat: Array) -> Solve:
        n = len(flat) // 3
        *factors, info = lapack.dgttrf(flat[: n - 1], flat[n : 2 * n], flat[2 * n : -1])
        if info:
            raise SolverError(SINGULAR)
        return lambda right_side, trans="N": lapack.dgttrs(*factors, right_side, trans)[0]

    def _banded(self, flat: Array) -> Solve:
        band = self._band
        factors, pivots, info = lapack.dgbtrf(flat.reshape(self._nodes, -1).T, band, band, overwrite_ab=True)
        if info:
            raise SolverError(SINGULAR)
        return lambda right_side, trans="N": lapack.dgbtrs(factors, band, band, right_side, pivots, trans == "T")[0]

    def _sparse(self, flat: Array) -> Solve:
        matrix = sparse.csc_array((flat, *self._structure), shape=(self._nodes, self._nodes))
        try:
            # The pattern is symmetric, and this ordering leaves half the fill of the default.
            return splu(matrix, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.1).solve
        except RuntimeError as error:
            raise SolverError(SINGULAR) from error
