"""Print the counts and percentages outside a report's tables without revealing a small count."""

import math
import re
from dataclasses import dataclass

import numpy as np

from dtrstat.report.disclosure import round_count
from dtrstat.report.numbers import format_percent

_NUMBER = r"(?<![\w.,\[-])(?<![Ss]tage )\d+(?:,\d{3})*"
_COUNT_PATTERN = re.compile(
    rf"{_NUMBER}(?= (?:of (?:[\d,]+ (?:patient|row)|them|the [\d,]+ patient)|for (?:the arm|those)"
    r"|had the event|were (?:censored|event)"
    r"|(?:complete |extreme |uncensored )?(?:patient|row|value|label|propensit)))"
    rf"|(?<= \(){_NUMBER}(?=\))|(?<=sample size ){_NUMBER}|(?<= count as ){_NUMBER}(?!\))"
)
_SHARE_PATTERN = re.compile(r"(?:[Aa]bout )?(?<![<>\d.])(\d+)%(?= of patients)")
_REDUNDANT_SHARE_PATTERN = re.compile(r"(?<=were censored) \([<>]?\d+%\)")


def parse_counts(text: str) -> list[int]:
    """Return the counts of patients in the note `text`."""
    return [int(count.replace(",", "")) for count in _COUNT_PATTERN.findall(text)]


@dataclass(frozen=True)
class CountFormatter:
    """Formats counts of patients, so that no subtraction recovers a suppressed one.

    Attributes:
        min_cell_size: The smallest positive count that may be printed.
        patient_count: The size of the cohort, which is public.
        noise_seed: None if the report suppresses nothing, so that its counts are exact. Otherwise
            a seed that the reader cannot compute. Counts then get normal noise before they are
            rounded, since rounding alone leaks: 408 - "about 400" is at least 4.
    """

    min_cell_size: int
    patient_count: int = 0
    noise_seed: int | None = None

    def is_small(self, count: float) -> bool:
        """Return whether `count` is positive and below `min_cell_size`."""
        return 0 < count < self.min_cell_size

    def format_count(self, count: int) -> str:
        """Return `count` exactly, unless it is small or the report suppresses another."""
        is_public = self.noise_seed is None or count in (0, self.patient_count)
        return f"{count:,}" if is_public and not self.is_small(count) else self.format_about(count)

    def format_about(self, count: float) -> str:
        """Return `count` as "about 120", or as "<5" if it is below `min_cell_size`."""
        if count < self.min_cell_size:
            return f"<{self.min_cell_size}"
        return f"about {round_count(self._add_noise(count)):,}"

    def format_share(self, count: int, total: int) -> str:
        """Return `count` as a percentage of `total`; a bound if it or its complement is small."""
        if count in (0, total):
            return format_percent(count / total)
        denominator = max(self._add_noise(total), self.min_cell_size)
        bound = min(math.ceil(100 * self.min_cell_size / denominator), 100)
        if self.is_small(count):
            return f"<{bound}%"
        if self.is_small(total - count):
            return f">{100 - bound}%"
        if self.noise_seed is None:
            return format_percent(count / total)
        # The smaller side takes the noise, so that two shares add up to 100%.
        step = 5 if bound > 1 else 1
        minority = 100 * self._add_noise(min(count, total - count)) / denominator
        percent = int(np.clip(step * round(minority / step), step, 50))
        return f"about {percent if 2 * count <= total else 100 - percent}%"

    def format_note(self, text: str) -> str:
        """Return the note `text` with `format_count` and `format_share` applied to its numbers."""

        def replace_share(match: re.Match[str]) -> str:
            count = round(int(match[1]) * self.patient_count / 100)
            return self.format_share(count, self.patient_count)

        masked = _COUNT_PATTERN.sub(lambda m: self.format_count(int(m[0].replace(",", ""))), text)
        if self.noise_seed is not None:
            masked = _SHARE_PATTERN.sub(replace_share, _REDUNDANT_SHARE_PATTERN.sub("", masked))
        masked = masked.replace(" the about ", " about ")
        masked = re.sub(r"(<\d+ (?:extreme )?(?:patient|row|value|label))\b", r"\1s", masked)
        masked = re.sub(
            r"(<\d+) propensity(.*?) was (.*?) was ", r"\1 propensities\2 were \3 were ", masked
        )
        return masked[:1].upper() + masked[1:] if masked.startswith("about ") else masked

    def _add_noise(self, count: float) -> float:
        """Return `count` plus noise that depends only on it, so that repeats cannot be averaged."""
        if self.noise_seed is None or round(count) == self.patient_count:
            return count
        generator = np.random.default_rng([self.noise_seed, round(count)])
        return count + generator.normal(scale=self.min_cell_size / 2)
