"""Running a model on text, through transformers: to calibrate it, or to see what it has lost.

Only this package needs the `transformers` extra. It never runs a model's own code, and never
fetches anything.
"""
