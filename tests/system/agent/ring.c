#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

/* Passes numbers round a ring and checks their sum, until the file that is named exists. */
int main(int argc, char **argv) {
    int rank, size, wrong = 0, done = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (long round = 0; !done; round++) {
        long mine = rank + round, sum;
        MPI_Sendrecv_replace(&mine, 1, MPI_LONG, (rank + 1) % size, 0, (rank + size - 1) % size, 0,
                             MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Allreduce(&mine, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
        wrong += sum != size * round + size * (size - 1) / 2;
        done = access(argv[1], F_OK) == 0;
        MPI_Bcast(&done, 1, MPI_INT, 0, MPI_COMM_WORLD);
        if (round == 0 && rank == 0) puts("going"), fflush(stdout);
        usleep(1000);
    }
    if (rank == 0) printf("%d wrong\n", wrong);
    return MPI_Finalize() || wrong;
}
