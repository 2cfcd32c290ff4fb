/* Two ranks exchange a buffer that a region has packed. The argument says how many of its elements are downloaded
 * first. MPI also gets every second of them as one derived type, whose gaps it does not read. */
#include "arrays.h"
#include <mpi.h>

int main(int count, char **words) {
    int rank, downloaded = atoi(words[1]);
    double *sent = filled(N, 0), *received = filled(N, 0), sum = 0;
    MPI_Datatype every_second;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Type_vector(N / 2, 1, 2, MPI_DOUBLE, &every_second);
    MPI_Type_commit(&every_second);
#pragma omp target data map(alloc : sent[0 : N], received[0 : N])
    for (int step = 1; step <= 3; step++) {
#pragma omp target
        for (int i = 0; i < N; i++)
            sent[i] = step == 1 && i % 2 ? 0 : rank + step + 0.1;
#pragma omp target update from(sent[0 : downloaded])
        MPI_Request requests[2];
        MPI_Datatype type = step == 1 ? every_second : MPI_DOUBLE;
        MPI_Irecv(received, step == 1 ? 1 : N, type, !rank, 0, MPI_COMM_WORLD, &requests[0]);
        MPI_Isend(sent, step == 1 ? 1 : N, type, !rank, 0, MPI_COMM_WORLD, &requests[1]); /* sent */
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
#pragma omp target update to(received[0 : N])
#pragma omp target map(sum)
        for (int i = 0; i < N; i++)
            sum += received[i];
    }
    if (rank == 0)
        printf("%g\n", sum);
    return MPI_Finalize();
}
