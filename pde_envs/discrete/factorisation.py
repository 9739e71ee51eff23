"""LU factorisations of matrices that share one sparsity pattern, by the fastest routine for its bandwidth."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu

from pde_envs.discrete.nodes import Indices
from pde_envs.errors import SolverError
from pde_envs.problem import Array

# Up to these bandwidths, LAPACK is faster than SuperLU: to factorise, and to solve with stored factors.
WIDEST_BAND, WIDEST_STORED_BAND = 70, 10
SINGULAR = "the matrix of the time step is singular; try another dt, and check that the form determines every field"


class Solve(Protocol):
    def __call__(self, right_side: Array, trans: str = "N") -> Array:
        """Solve for one vector or for the columns of a matrix; with the transpose if `trans` is "T"."""


class Pattern:
    """Entry k of a matrix, at `(rows[k], columns[k])`, is summed into `slots[k]` of a flat array of `size` numbers."""

    factorise: Callable[[Array], Solve]

    def __init__(self, rows: Indices, columns: Indices, nodes: int, *, factorised_once: bool) -> None:
        rows, columns = rows.astype(np.int64), columns.astype(np.int64)
        self._nodes, self._band = nodes, int(abs(rows - columns).max(initial=0))
        self._order: Any = slice(None)
        self._places: Any = slice(None)
        widest = WIDEST_STORED_BAND if factorised_once else WIDEST_BAND
        # One field in the order of position is never narrowed enough for stored factors.
        if self._band > (max(1, nodes // 20) if factorised_once else 1):
            rows, columns = self._narrowed(rows, columns, widest)
        if self._band <= 1 and isinstance(self._order, slice):
            self.size, self.slots = 3 * nodes, (1 + columns - rows) * nodes + np.minimum(rows, columns)
            self.factorise = self._tridiagonal
        elif self._band <= widest:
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
        if self.factorise == self._sparse:
            solves = [self.factorise(flat) for flat in flats.T.copy()]
            return lambda right_side, trans="N": np.column_stack(
                [solve(column, trans) for solve, column in zip(solves, right_side.T, strict=True)]
            )
        # Banded blocks along a diagonal are one banded matrix.
        if self.factorise == self._tridiagonal:
            solve = self._tridiagonal(flats.reshape(3, self._nodes, -1).transpose(0, 2, 1).ravel())
        else:
            solve = self._in_band_order(flats.T.ravel())
        return lambda right_side, trans="N": (
            solve(right_side[self._order].T.ravel(), trans).reshape(-1, self._nodes).T[self._places].copy()
        )

    def _narrowed(self, rows: Any, columns: Any, widest: int) -> tuple[Any, Any]:
        """Renumber the nodes, if that gives a narrow band, as it does for a ring or for several fields on a line."""
        graph = sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=(self._nodes, self._nodes))
        places = np.argsort(reverse_cuthill_mckee(graph))
        # Sorting by the neighbours' mean place brings together the fields at one position.
        order = np.argsort(graph @ places / np.maximum(graph.sum(axis=1), 1), kind="stable")
        places = np.argsort(order)
        band = int(abs(places[rows] - places[columns]).max())
        if band > min(widest, self._band // 2):
            return rows, columns
        self._order, self._places, self._band = order, places, band
        return places[rows], places[columns]

    def _tridiagonal(self, flat: Array) -> Solve:
        n = len(flat) // 3
        *factors, info = lapack.dgttrf(flat[: n - 1], flat[n : 2 * n], flat[2 * n : -1])
        if info:
            raise SolverError(SINGULAR)
        # SciPy's banded solvers corrupt memory on a right side without columns.
        return lambda right_side, trans="N": (
            lapack.dgttrs(*factors, right_side, trans)[0] if right_side.size else right_side
        )

    def _banded(self, flat: Array) -> Solve:
        solve = self._in_band_order(flat)
        return lambda right_side, trans="N": (
            solve(right_side[self._order], trans)[self._places] if right_side.size else right_side
        )

    def _in_band_order(self, flat: Array) -> Solve:
        band = self._band
        factors, pivots, info = lapack.dgbtrf(flat.reshape(-1, 3 * band + 1).T, band, band, overwrite_ab=True)
        if info:
            raise SolverError(SINGULAR)
        return lambda right_side, trans="N": lapack.dgbtrs(factors, band, band, right_side, pivots, trans == "T")[0]

    def _sparse(self, flat: Array) -> Solve:
        matrix = sparse.csc_array((flat, *self._structure), shape=(self._nodes, self._nodes))
        try:
            if not matrix.diagonal().all():
                return _saddle_point(matrix)
            # The pattern is symmetric, and this ordering leaves half the fill of the default.
            return splu(matrix, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.1).solve
        except RuntimeError as error:
            raise SolverError(SINGULAR) from error


def _saddle_point(matrix: sparse.csc_array) -> Solve:
    """A constraint has a zero diagonal. Scaled so that its pivots fill in at size 1, few need to leave it."""
    diagonal = abs(matrix.diagonal())
    inverse = np.divide(1, diagonal, out=np.zeros_like(diagonal), where=diagonal > 0)
    pivots = np.where(diagonal > 0, diagonal, abs(matrix * matrix.T) @ inverse)
    scale = np.where(pivots > 0, pivots, 1) ** -0.5
    scaled = sparse.csc_array(matrix * scale[:, None] * scale)
    factors = splu(scaled, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.01, options={"SymmetricMode": True})
    return lambda right_side, trans="N": (scale * factors.solve((scale * right_side.T).T, trans).T).T
