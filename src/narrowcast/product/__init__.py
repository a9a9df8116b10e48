"""The one matrix micro-kernel, its panels of weights, and what it costs."""
