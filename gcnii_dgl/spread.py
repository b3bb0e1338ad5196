"""Where a column of numbers is centred, and how widely it spreads."""

import numpy as np

_QUARTILES_TO_DEVIATION = 1.349


def mean_and_deviation(values: np.ndarray, if_constant: float = 1.0) -> tuple[float, float]:
    return float(values.mean()), float(values.std()) if np.ptp(values) else if_constant


def median_and_spread(values: np.ndarray) -> tuple[float, float]:
    """The median, and the deviation that the quartiles suggest. Outliers move neither."""
    low, median, high = np.percentile(values, [25, 50, 75])
    return float(median), float(high - low) / _QUARTILES_TO_DEVIATION
