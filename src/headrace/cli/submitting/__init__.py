"""What the commands that submit jobs share."""
