"""The commands that `flux` has and `headrace` has not."""
