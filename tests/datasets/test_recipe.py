"""The PyTorch baseline learns, repeats itself and refuses what it cannot do."""

import pytest

from dtrstat.datasets import sepsis, setting, three_arms

pytest.importorskip("torch", reason="needs the `benchmarks` extra")
from benchmarks.recipe import train


@pytest.mark.parametrize(("kind", "regret"), [("linear", 0.8), ("network", 0.6)])
def test_recipe_learns_the_curved_setting(kind, regret):
    trained = train(setting(2), setting(2).sample(2500), kind, 0)
    assert setting(2).regret(trained) < regret
    assert trained.seconds > 0


def test_recipe_is_deterministic_with_text_columns_and_ineligible_patients():
    data = sepsis().sample(200)
    survivors = data[data["alive_24h"]]
    first, repeated = (train(sepsis(), data, "network", 1).predict(survivors, 2) for _ in range(2))
    assert first.equals(repeated) and first.index.equals(survivors.index)
    assert set(first) <= {"liberal", "restrictive"}


@pytest.mark.parametrize(
    ("sim", "kind", "message"),
    [(setting(1), "tree", "kind must be"), (three_arms(), "linear", "two arms")],
)
def test_recipe_refuses_what_the_paper_does_not_cover(sim, kind, message):
    with pytest.raises(ValueError, match=message):
        train(sim, sim.sample(20), kind, 0)
