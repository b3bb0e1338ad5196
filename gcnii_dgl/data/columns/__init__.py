"""What the cells of a column mean: numbers, dates, words, labels or splits."""
