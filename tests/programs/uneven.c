/* An MPI job in which rank r fills r + 1 MiB 10 (r + 1) times, and only rank 0 frees its memory. */
#include <mpi.h>
#include <ompmem.h>

int main(int argc, char **argv) {
    int rank, device = omp_get_default_device();
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    size_t bytes = (size_t)(rank + 1) << 20;
    void *memory = omp_target_alloc(bytes, device);
    for (int i = 0; i < 10 * (rank + 1); i++)
        if (!omp_target_memset(memory, i, bytes, device))
            MPI_Abort(MPI_COMM_WORLD, 1);
    if (rank == 0)
        omp_target_free(memory, device);
    return MPI_Finalize();
}
