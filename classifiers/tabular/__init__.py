"""Dense detectors on tables, and how far each defence protects them."""
