"""Small complete apps, each with sample input."""
