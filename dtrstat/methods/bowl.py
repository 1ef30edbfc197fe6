"""Backward outcome-weighted learning (Zhao, Zeng, Laber and Kosorok, 2015)."""

from dataclasses import dataclass

from dtrstat.methods.owl import OutcomeWeightedLearning


@dataclass(frozen=True)
class BOWL(OutcomeWeightedLearning):
    """A weighted support vector machine for each stage, last stage first; `method="bowl"`.

    Args:
        augment: True for doubly robust weights: each patient is labelled with the arm that looks
            better for them, and weighted by how much. False for the paper's weights, which
            are outcomes over propensities and much noisier.
        ridge: The strength of the ridge penalty; None to choose it from the data.

    Examples:
        >>> BOWL(augment=False).label
        'BOWL (unaugmented)'
    """

    name = "bowl"
    title = "BOWL"
