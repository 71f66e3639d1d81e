"""A job's events, the fold that turns them into its state, and its row in a listing."""
