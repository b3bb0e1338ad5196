"""Each kind of target: how it is read, learned, scored and written out."""
