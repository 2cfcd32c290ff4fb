/* Every kind of directive and routine of OpenACC. A comment at the end of a line names it for the test. */
#include <openacc.h>
#include <stdio.h>
#include <stdlib.h>

enum { N = 1024, BYTES = N * sizeof(double) };

/* What GCC 11 compiles `enter data` and `exit data` to. */
void GOACC_enter_exit_data(int flags, size_t count, void *starts, size_t *sizes, short *kinds, int queue, int waits,
                           ...);
enum { TO = 1, FROM = 2 };

int main(int count, char **words) {
    double *u = calloc(N, sizeof *u), *v = calloc(N, sizeof *v), work[N];
#pragma acc declare create(work) /* declare */
    (void)words;
#pragma acc data copy(u[0 : N]) copyin(v[0 : N]) /* data */
    {
#pragma acc parallel loop /* parallel */
        for (int i = 0; i < N; i++)
            u[i] = work[i] = v[i] + i;
        for (int i = 0; i < 20; i++) {
#pragma acc update self(u[i : 1]) /* update */
        }
#pragma acc host_data use_device(v) /* host_data */
        acc_memcpy_to_device(v, work, 8);
    }
#pragma acc kernels copy(u[0 : N]) if (count > 1) /* on_host */
    u[0] = 7;
    for (int i = 0; i < 3; i++) {
        double *block = acc_malloc(BYTES);       /* malloc */
        acc_memcpy_to_device(block, u, BYTES);   /* to_device */
        acc_memcpy_from_device(v, block, BYTES); /* from_device */
        acc_free(block);                         /* free */
    }
    acc_copyin(u, BYTES);                                                                /* copyin */
    acc_create_async(v, BYTES, 4);                                                       /* create */
    acc_update_device_async(v, BYTES, 4);                                                /* queued */
    acc_wait(4);                                                                         /* wait */
    acc_copyout(u, BYTES);                                                               /* copyout */
    acc_delete(v, BYTES);                                                                /* delete */
    GOACC_enter_exit_data(-1, 1, &v, &(size_t){BYTES}, &(short){TO}, acc_async_sync, 0); /* old_enter */
    GOACC_enter_exit_data(-1, 1, &v, &(size_t){BYTES}, &(short){FROM}, 4, 2, 5, 6);      /* old_exit */
    acc_wait_all();
    printf("%g %g\n", u[N - 1], v[0]);
}
