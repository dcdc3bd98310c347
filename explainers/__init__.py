"""Algorithm 3: from a model's layers to evidence heatmaps, a surrogate tree, a decision path and words."""
