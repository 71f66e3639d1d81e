"""Jobs in Slurm's terms: their options, ids and facts."""
