"""Phrases that the conclusion and the report share."""

from collections.abc import Iterable, Sequence


def format_list(items: Iterable[object], conjunction: str = "and", max_count: int = 40) -> str:
    """Return the first `max_count` of `items` as "a, b and c", joined by `conjunction`."""
    texts = list(map(str, items))
    if len(texts) > max_count + 1:
        texts[max_count:] = [f"{len(texts) - max_count:,} more"]
    return f" {conjunction} ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def format_stages(stages: Sequence[int]) -> str:
    """Return the stage numbers `stages` as "stage 1" or "stages 1 and 2"."""
    return f"stage{'s' * (len(stages) > 1)} {format_list(stages)}"


def format_p_value(p_value: float) -> str:
    """Return `p_value` as "p = 0.23", "p = 0.004" or "p < 0.001"."""
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.{2 + (p_value < 0.06)}f}"
