"""An integer program that reads all the published tables cannot determine a small count."""

import numpy as np
import pytest
from scipy.optimize import milp

from dtrstat.report.count_formatter import CountFormatter
from dtrstat.results.reporting import cross_tables
from dtrstat.results.reporting.cross_tables import ABSENT, OVERALL, Classification


def publish_tables(seed):
    """Return the arms, the codes and the tables of hospitals, their regions and an exit by them."""
    rng = np.random.default_rng(seed)
    groups = rng.integers(2, size=120)
    hospital = rng.choice(6, 120, p=[0.3, 0.25, 0.04, 0.28, 0.1, 0.03])
    codes = [np.where(hospital >= 4, 0, ABSENT), hospital, hospital // 3]
    flow, *baseline = (Classification("", column, []) for column in codes)
    formatter = CountFormatter(5, 120, seed)
    return groups, codes, cross_tables.publish_cross_tables(groups, [flow], baseline, formatter)


def parse_bounds(text):
    if text.startswith("<"):
        return 1, int(text[1:]) - 1
    return (5, np.inf) if text.startswith("about") else (int(text), int(text))


@pytest.mark.parametrize("seed", range(25))
def test_every_small_count_has_another_feasible_value(seed):
    groups, codes, tables = publish_tables(seed)
    atoms = np.unique([groups, *codes], axis=1)
    cells = [(atoms[0] == group, size.text) for group, size in enumerate(tables.group_sizes)]
    for row, table in enumerate([*tables.flow, *tables.baseline], 1):
        for (code, group), count in table.items():
            mask = (atoms[row] == code) & (group == OVERALL or atoms[0] == group)
            cells.append((mask, count.text))
    masks = np.array([mask for mask, _ in cells], float)
    constraints = masks, *np.transpose([parse_bounds(text) for _, text in cells])
    small_masks = masks[[text.startswith("<") for _, text in cells]]
    assert len(small_masks)
    for mask in small_masks:
        low, high = (milp(s * mask, constraints=[constraints], integrality=1).fun for s in (1, -1))
        assert -high - low > 0.5


def test_tables_too_large_to_analyse_have_no_exact_count(monkeypatch):
    monkeypatch.setattr(cross_tables, "_MAX_OPERATION_COUNT", 10)
    tables = publish_tables(0)[2]
    assert all(count.value is None for table in tables.baseline for count in table.values())
