"""Greedy selection of columns from their Gram matrix."""

import numpy as np

from dtrstat.utils.linalg import invert_cholesky
from dtrstat.utils.typing import FloatArray


def select_forward(
    gram: FloatArray,
    moment: FloatArray,
    initial_count: int,
    total: float,
    row_count: float,
    thresholds: FloatArray,
    max_added: int,
) -> list[int]:
    """Return the columns that forward selection adds to the first `initial_count`, in order.

    Args:
        gram, moment, total: X'X, X'y and y'y, on `row_count` rows.
        thresholds: The squared t-statistic that each column must exceed.
        max_added: The maximum number of columns to add.
    """
    inverse_cholesky = invert_cholesky(gram[:initial_count, :initial_count])
    max_added = min(max_added, len(moment) - initial_count)
    basis = np.empty((initial_count + max(max_added, 0), len(moment)))
    basis[:initial_count] = inverse_cholesky @ gram[:initial_count]
    explained = inverse_cholesky @ moment[:initial_count]
    residual_sum = total - float(explained @ explained)
    moment = moment - explained @ basis[:initial_count]
    norms = gram.diagonal() - (basis[:initial_count] ** 2).sum(axis=0)
    min_norms = 1e-6 * gram.diagonal() + 1e-300
    selected, has_unequal_thresholds = list[int](), bool(np.ptp(thresholds))
    for rank in range(initial_count, initial_count + max_added):
        norms[norms <= min_norms] = np.inf
        gain = moment * moment / norms
        best = int(gain.argmax())
        noise = max(residual_sum - gain.item(best), 1e-12 * total) / max(row_count - rank - 1, 1)
        if has_unequal_thresholds:
            best = int((gain - thresholds * noise).argmax())
        if gain.item(best) <= thresholds.item(best) * noise:
            break
        selected.append(best)
        scale = norms.item(best) ** -0.5
        column = np.subtract(gram[best], basis[:rank, best] @ basis[:rank], out=basis[rank])
        column *= scale
        residual_sum -= gain.item(best)
        moment -= moment.item(best) * scale * column
        norms -= column * column
    return selected
