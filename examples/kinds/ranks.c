/* Each rank keeps its CPU busy for a while, and rank 0 prints the CPU time of all ranks. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

int main(int argc, char **argv) {
    int rank, size, length;
    char host[MPI_MAX_PROCESSOR_NAME];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Get_processor_name(host, &length);
    printf("rank %d of %d on %s\n", rank, size, host);
    fflush(stdout);

    double wanted = argc > 1 ? atof(argv[1]) : 1, used, total;
    while ((used = (double)clock() / CLOCKS_PER_SEC) < wanted) {}
    MPI_Reduce(&used, &total, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) printf("together they used %.1f s\n", total);
    return MPI_Finalize();
}
