"""What the builder, the predictor and the explainer share: the spec, splits, leak checks and the encoder."""
