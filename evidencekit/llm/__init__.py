"""Tuning a causal language model on cases, and reading calibrated verdicts from it."""
