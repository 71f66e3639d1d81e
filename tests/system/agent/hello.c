#include <mpi.h>
#include <stdio.h>
#include <string.h>

/* Sums the ranks. With an argument, rank 2 misbehaves as that says. */
int main(int argc, char **argv) {
    int rank, size, sum, neighbours;
    MPI_Comm node;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &neighbours);
    if (argc > 1 && rank == 2) {
        if (strcmp(argv[1], "abort") == 0) MPI_Abort(MPI_COMM_WORLD, 42);
        return 0;
    }
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("%d of %d, %d here, sum %d\n", rank, size, neighbours, sum);
    return MPI_Finalize();
}
