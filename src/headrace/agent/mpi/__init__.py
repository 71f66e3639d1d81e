"""What the tasks of an MPI program need to find each other."""
