"""A tuned model in the forms that other programs serve."""
