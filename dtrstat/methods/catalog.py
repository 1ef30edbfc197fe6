"""The methods that `method=` can name."""

from dtrstat.methods.base import Method
from dtrstat.methods.bowl import BOWL
from dtrstat.methods.concave import Concave
from dtrstat.methods.dtreslo import DTRESLO
from dtrstat.methods.dwols import DWOLS
from dtrstat.methods.dwsurv import DWSurv
from dtrstat.methods.entropy import Entropy
from dtrstat.methods.gest import GEstimation
from dtrstat.methods.qlearning import QLearning
from dtrstat.methods.sowl import SOWL

METHODS: dict[str, type[Method]] = {
    method.name: method
    for method in (DTRESLO, Entropy, QLearning, DWOLS, GEstimation, DWSurv, BOWL, SOWL, Concave)
}
