"""The sizes beyond which input is refused before any work is done on it."""

MAX_LENGTH = 100_000
"""Characters in a formula or condition."""
MAX_DEPTH = 100
"""Nested brackets or chained operations."""
MAX_TERMS = 5_000
"""Terms of a formula once its products are multiplied out."""
MAX_ORDER = 6
"""Variables in one interaction."""
MAX_COEFFICIENTS = 5_500
"""Columns of a design matrix, and coefficients of one model on it."""
MAX_REGRESSION_COEFFICIENTS = 2_500
"""Coefficients of an `outcome_model` formula or a regression method, neither of which screens."""
MAX_OPERATIONS = 2e12
"""Patients times the square of a model's coefficients."""
MAX_EXPANSION = 3
"""Design columns for each data column, beyond which the two limits below apply."""
MAX_EXPANDED_OPERATIONS = 5e10
MAX_EXPANDED_CELLS = 70_000_000
"""Patients times design columns."""
MAX_LEVELS = 50_000
"""Levels of a factor."""
MAX_INDICATOR_LEVELS = 50
"""Levels of a factor that is coded by indicators; a larger one is held as level codes."""
MAX_RANGE_LENGTH = 1_000
"""Numbers in a range such as 1:3."""
MAX_DF = 50
"""Columns of a spline."""
MAX_DEGREE = 10
"""Degree of a polynomial, or of a spline's pieces."""
MAX_SIZE = 1e50
"""Size of a number; beyond it, sums of squares of products could overflow."""
MAX_ARMS = 20
MAX_STAGES = 100
