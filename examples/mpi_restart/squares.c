/* Sums the squares below STEPS x 1000, and resumes from a checkpoint if the job is resized.
 *   mpicc -o squares squares.c
 *   headrace submit -n2 --on-resize=restart ./squares 200
 *   headrace job grow $(headrace job last) 2
 */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static volatile sig_atomic_t told_to_stop;
static void on_term(int number) { told_to_stop = number; }

/* Written to another name and renamed, so that a kill at any moment leaves a whole checkpoint. */
static void save(long long step, long long total)
{
    FILE *file = fopen("checkpoint.new", "w");
    if (!file || fprintf(file, "%lld %lld\n", step, total) < 0 || fclose(file)
        || rename("checkpoint.new", "checkpoint"))
        MPI_Abort(MPI_COMM_WORLD, 1);
}

int main(int argc, char **argv)
{
    long long steps = argc > 1 ? atoll(argv[1]) : 200, step = 0, total = 0;
    int rank, size;
    signal(SIGTERM, on_term);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    FILE *file = fopen("checkpoint", "r");
    if (file && (fscanf(file, "%lld %lld", &step, &total) != 2 || fclose(file)))
        MPI_Abort(MPI_COMM_WORLD, 1);

    for (long long first = step, stop = 0; step < steps && !stop; step++) {
        /* The signal reaches the ranks at different moments, so they agree on it here. */
        long long mine[2] = {0, told_to_stop}, all[2];
        for (long long n = step * 1000 + rank; n < (step + 1) * 1000; n += size)
            mine[0] += n * n;
        usleep(50000); /* stands for the rest of a real step */
        MPI_Allreduce(mine, all, 2, MPI_LONG_LONG, MPI_SUM, MPI_COMM_WORLD);
        total += all[0];
        stop = all[1];
        if (rank == 0 && step == first) {
            printf("%d ranks from step %lld\n", size, first);
            fflush(stdout);
        }
    }
    if (rank == 0) {
        save(step, total);
        if (step == steps)
            printf("sum %lld\n", total);
    }
    MPI_Finalize();
    return 0;
}
