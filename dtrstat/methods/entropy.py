"""Entropy learning (Jiang, Song, Li and Zeng, 2019), with the kernel form of He, Xu and Wang."""

from dataclasses import dataclass

from dtrstat.methods.owl import OutcomeWeightedLearning
from dtrstat.objectives.margins import MarginLoss, Softmin


@dataclass(frozen=True)
class Entropy(OutcomeWeightedLearning):
    """Weighted logistic classification of each stage, last stage first; `method="entropy"`.

    Args:
        augment: True for doubly robust weights: each patient is labelled with the arm that looks
            better for them, and weighted by how much. False for the paper's weights, which
            are outcomes over propensities and much noisier.
        ridge: The strength of the ridge penalty; None to choose it from the data.

    Examples:
        >>> Entropy(augment=False).label
        'Entropy learning (unaugmented)'
    """

    name = "entropy"
    title = "Entropy learning"

    @property
    def margin_loss(self) -> MarginLoss:
        return Softmin()
