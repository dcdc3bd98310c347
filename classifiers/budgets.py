"""The sizes of perturbation at which robustness is measured, each as a share of a sample's own scale."""

EPSILON, UNIVERSAL = 0.05, 0.1
CURVE = (0.0, 0.01, 0.03, 0.05, 0.1)
"""Of the perturbation's peak."""
L2_BUDGETS = (0.0, 0.005, 0.01, 0.02, 0.03, 0.05, 0.1)
"""Of its RMS, which is its L2 norm over the root of its length."""
