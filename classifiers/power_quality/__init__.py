"""Power-quality disturbances: simulated signals, an ensemble that classifies them, and field recordings."""
