"""A least-squares loss held as its sufficient statistics."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dtrstat.utils.linalg import invert_cholesky, solve_symmetric
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class QuadraticLoss:
    """The loss b'Hb - 2 b'm + c, where b is one row of coefficients an arm, flattened.

    Attributes:
        hessian, moment, total_sum_of_squares: H, m and c.
        effective_sample_size: The effective number of observations, allowing for unequal weights.
        design_effect: The mean square weight over the mean weight.
    """

    hessian: FloatArray
    moment: FloatArray
    total_sum_of_squares: float
    effective_sample_size: float
    design_effect: float

    def solve_coefficients(self, indices: IntArray | None = None) -> FloatArray:
        """Return the minimiser, with the coefficients not in `indices` held at zero."""
        if indices is None:
            return solve_symmetric(self.hessian, self.moment)
        coef = np.zeros(len(self.moment))
        coef[indices] = solve_symmetric(self.hessian[indices][:, indices], self.moment[indices])
        return coef

    def solve_debiased_coefficients(self, indices: IntArray) -> FloatArray:
        """As `solve_coefficients`, but each other coefficient has its value if added by itself."""
        root = invert_cholesky(self.hessian[indices][:, indices])
        cross, fitted = root @ self.hessian[indices], root @ self.moment[indices]
        diagonal = self.hessian.diagonal()
        information = diagonal - (cross * cross).sum(axis=0) + 1e-6 * diagonal + 1e-200
        coef = (self.moment - fitted @ cross) / information
        coef[indices] = fitted @ root
        return coef

    def compute_explained(self, coef: FloatArray) -> float:
        """Return the decrease in the loss from zero to the flat `coef`."""
        return float(coef @ (2 * self.moment - self.hessian @ coef))

    def estimate_noise_variance(self, explained: float, parameter_count: float) -> float:
        """Return s such that m has variance sH, from a fit that lowers the loss by `explained`."""
        total, sample_size = self.total_sum_of_squares, self.effective_sample_size
        residual_sum = max(total - explained, 1e-12 * total, 1e-300)
        return residual_sum / max(sample_size - parameter_count / self.design_effect, 1)


def solve_subsets(losses: Sequence[QuadraticLoss], is_free: BoolArray) -> FloatArray:
    """Minimise each of `losses`, which share a Hessian, in its row of `is_free`.

    `is_free` and the result have shape (losses, coefficients); other coefficients are zero.
    """
    hessian, moments = losses[0].hessian, np.array([loss.moment for loss in losses])
    coef, subsets = np.zeros(moments.shape), defaultdict[bytes, list[int]](list)
    for index, row in enumerate(is_free):
        subsets[row.tobytes()].append(index)
    for members in subsets.values():
        free, rows = np.flatnonzero(is_free[members[0]]), np.array(members)[:, None]
        coef[rows, free] = solve_symmetric(hessian[free[:, None], free], moments[rows, free].T).T
    return coef


class ProfiledLoss:
    """`loss` in its `penalized` coefficients, minimised over the `unpenalized` ones.

    Args:
        basis: Maps the parameters to the `penalized` coefficients; None for the identity.

    Attributes:
        hessian, moment: As in `QuadraticLoss`, in the parameters.
        explained: The decrease in the loss from the `unpenalized` coefficients alone.
    """

    def __init__(
        self,
        loss: QuadraticLoss,
        unpenalized: IntArray,
        penalized: IntArray,
        basis: FloatArray | None = None,
    ) -> None:
        self._root = invert_cholesky(loss.hessian[unpenalized][:, unpenalized])
        self._offset = self._root @ loss.moment[unpenalized]
        cross = self._root @ loss.hessian[unpenalized][:, penalized]
        hessian, moment = loss.hessian[penalized][:, penalized], loss.moment[penalized]
        if basis is not None:
            cross, hessian, moment = cross @ basis, basis.T @ hessian @ basis, basis.T @ moment
        self.hessian, self.moment = hessian - cross.T @ cross, moment - cross.T @ self._offset
        self._cross, self.explained = cross, float(self._offset @ self._offset)

    def solve_unpenalized(self, parameters: FloatArray) -> FloatArray:
        """Return the unpenalised coefficients that minimise the loss at `parameters`."""
        return self._root.T @ (self._offset - self._cross @ parameters)
