"""What a job asks for, what it is given, and where its tasks run."""
