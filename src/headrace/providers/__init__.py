"""Ways to get nodes and start agents on them."""
