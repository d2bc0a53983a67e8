"""What only old scripts need. Nothing else in headrace imports it."""
