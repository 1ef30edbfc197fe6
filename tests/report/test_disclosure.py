"""Small counts are suppressed, and cannot be recovered from what is published."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dtrstat.report.count_formatter import CountFormatter
from dtrstat.report.disclosure import publish_counts

ROWS, COLUMNS = np.divmod(np.arange(6), 2)
CELLS = [*(j == COLUMNS for j in range(2)), *(i == ROWS for i in range(3)), *np.eye(6, dtype=bool)]


def publish_texts(sizes, cells=CELLS):
    return [count.text for count in publish_counts(cells, np.array(sizes), 5)]


def test_a_table_without_small_counts_is_published_whole():
    sizes = [5, 0, 10, 20, 1000, 40]
    assert publish_texts(sizes) == [f"{sum(np.array(sizes)[cell]):,}" for cell in CELLS]


def test_the_complement_of_a_small_count_is_approximate():
    cells = list(np.eye(3, dtype=bool))
    assert publish_texts([500, 78, 2], cells) == ["500", "about 80", "<5"]


def test_approximate_counts_do_not_depend_on_the_suppressed_count():
    cells = list(np.eye(2, dtype=bool))
    for total in range(70, 80):
        assert len({tuple(publish_texts([total - k, k], cells)) for k in range(1, 5)}) == 1


def test_the_sum_of_small_counts_is_not_revealed():
    assert publish_texts([98, 1, 1], list(np.eye(3, dtype=bool)))[0].startswith("about")


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([0, 1, 2, 4, 30, 55]), min_size=6, max_size=6))
def test_another_table_with_other_small_counts_has_the_same_exact_counts(sizes):
    sizes, masks = np.array(sizes), np.array(CELLS)
    if sizes.sum() < 30:
        return
    is_exact = np.array([count is not None for count, _ in publish_counts(CELLS, sizes, 5)])
    changes = np.array(list(itertools.product((-1, 0, 1), repeat=6))) * (sizes > 0)
    changes = changes[(changes.sum(axis=1) == 0) & ~(changes @ masks[is_exact].T).any(axis=1)]
    is_small = (masks @ sizes > 0) & (masks @ sizes < 5)
    assert (changes @ masks[is_small].T).any(axis=0).all()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 patient lost before stage 2.", "<5 patients lost before stage 2."),
        ("Stage 1: imputed: x (3), z (1,204).", "Stage 1: imputed: x (<5), z (about 1,200)."),
        ("Stage 2: 4 of 90 patients had arm 3.", "Stage 2: <5 of about 90 patients had arm 3."),
        ("In 2 of 15 folds, x > 0.3.", "In 2 of 15 folds, x > 0.3."),
        ("3 were censored (3%) and 95 were", "<5 were censored and 95 were"),
        ("Stage 1: 3% of patients were lost.", "Stage 1: <5% of patients were lost."),
    ],
)
def test_only_counts_of_patients_are_masked_in_notes(text, expected):
    assert CountFormatter(5, 100, noise_seed=0).format_note(text) == expected


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([4, 4, 50], ["<10", "<10", "50"]),  # 8 = "<5" + "<5" has one solution.
        ([1, 5, 50], ["<10", "<10", "50"]),  # So has 6 = "<5" + "about 10".
        ([3, 4, 50], ["<5", "<5", "50"]),
    ],
)
def test_bounds_that_would_determine_a_count_are_doubled(sizes, expected):
    cells = list(np.eye(3, dtype=bool))
    counts = publish_counts(cells, np.array(sizes), 5, public_cells=cells[2:])
    assert [count.text for count in counts] == expected


def test_a_rounded_count_does_not_determine_its_small_complement():
    outputs = {
        lost: {CountFormatter(5, 408, seed).format_count(408 - lost) for seed in range(200)}
        for lost in range(1, 5)
    }
    assert all({"about 400", "about 410"} <= texts for texts in outputs.values())


def test_approximate_shares_of_two_arms_add_up_to_100():
    formatter = CountFormatter(5, 150, noise_seed=0)
    for count in range(5, 75):
        low, high = (int(formatter.format_share(n, 150)[6:-1]) for n in (count, 150 - count))
        assert low + high == 100 and abs(low - count / 1.5) < 8


def test_a_percentage_does_not_give_a_small_count():
    formatter = CountFormatter(5, 80)
    assert {formatter.format_share(count, 80) for count in range(1, 5)} == {"<7%"}
    assert {formatter.format_share(80 - count, 80) for count in range(1, 5)} == {">93%"}
    assert formatter.format_share(20, 80) == "25%"
