"""Benchmarks, surveys, test cases and plots, built on the operations."""
