"""The rule classes that `rule=` can name."""

from dtrstat.rules.auto.learner import Auto
from dtrstat.rules.base import RuleLearner
from dtrstat.rules.kernel.learner import Kernel
from dtrstat.rules.linear import Linear
from dtrstat.rules.neural.learner import Neural
from dtrstat.rules.spline import Spline
from dtrstat.rules.tree.learner import Tree
from dtrstat.rules.wavelet import Wavelet

RULE_CLASSES: dict[str, type[RuleLearner]] = {
    cls.name: cls for cls in (Linear, Spline, Wavelet, Kernel, Neural, Tree, Auto)
}
