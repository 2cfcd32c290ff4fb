/* Correct programs in OpenACC, which come close to a mistake or to a limit of the checker. */
#include "arrays.h"
#include <openacc.h>
#include <pthread.h>

/* Each run of the region would change the result. */
static void increment(double *array, int count) {
#pragma acc parallel loop copy(array[0 : count])
    for (int i = 0; i < count; i++)
        array[i] += 1;
}

static double nested(void) {
    double *u = filled(N, 1), *scratch = filled(N, 5), sum = 0;
#pragma acc serial
    {
    }
    increment(u, N);
#pragma acc data copy(u[0 : N]) create(scratch[0 : N])
    {
        for (int step = 0; step < 3; step++) {
            increment(u + step, N / 2);
#pragma acc kernels
            {
                for (int i = 0; i < N; i++)
                    scratch[i] = u[i];
                sum += scratch[step];
            }
        }
    }
    return sum + total(u, N);
}

static double on_the_host(void) {
    double *u = filled(N, 1);
    for (int offloads = 0; offloads < 2; offloads++) {
#pragma acc enter data copyin(u[0 : N]) if (offloads)
#pragma acc data present(u[0 : N]) if (offloads)
#pragma acc parallel loop copy(u[0 : N]) if (offloads)
        for (int i = 0; i < N; i++)
            u[i] += 1;
#pragma acc update self(u[0 : N]) if (offloads)
#pragma acc exit data delete(u[0 : N]) if (offloads)
    }
    acc_device_t type = acc_get_device_type();
    acc_set_device_type(acc_device_host);
    increment(u, N);
    acc_set_device_type(type);
    increment(u, N);
    return total(u, N);
}

static double reference_counts(void) {
    double *u = filled(N, 1), *v = filled(N, 2), *absent = filled(N, 3);
    int present = 0;
#pragma acc data copy(u[0 : N], v[0 : N])
    {
        /* Neither ends what a construct holds. */
#pragma acc exit data delete(u[0 : N]) finalize
        acc_delete(v, N * sizeof *v);
        increment(u, N);
#pragma acc enter data copyin(v[0 : N])
#pragma acc update self(absent[0 : N]) if_present
#pragma acc exit data copyout(absent[0 : N])
    }
    present = acc_is_present(u, 8) + 2 * acc_is_present(v, 8);
    increment(v, N);
    acc_copyout_finalize(v, N * sizeof *v);
    return total(u, N) + total(v, N) + absent[0] + present + 4 * acc_is_present(v, 8);
}

static double attached(void) {
    struct {
        int count;
        double *values;
    } mesh = {N, filled(N, 1)};
#pragma acc enter data copyin(mesh)
#pragma acc enter data copyin(mesh.values[0 : N])
    acc_attach((void **)&mesh.values);
#pragma acc parallel loop present(mesh)
    for (int i = 0; i < N; i++)
        mesh.values[i] += mesh.count;
    acc_detach((void **)&mesh.values);
#pragma acc exit data copyout(mesh.values[0 : N])
#pragma acc exit data copyout(mesh)
#pragma acc parallel loop copy(mesh.values[0 : N])
    for (int i = 0; i < N; i++)
        mesh.values[i] *= 2;
    return total(mesh.values, N);
}

static double device_pointers(void) {
    double *u = filled(N, 1), *v = filled(N, 2), *block = acc_malloc(N * sizeof *u), *spare = filled(N, 0);
    acc_memcpy_to_device(block, u, N * sizeof *u);
#pragma acc data copy(v[0 : N]) create(spare[0 : N])
    {
#pragma acc serial deviceptr(block)
        {
            for (int i = 0; i < N; i++)
                spare[i] = block[i] += v[i];
        }
        v[3] = 7;
#pragma acc host_data use_device(v)
        acc_memcpy_to_device(v + 3, &(double){7}, sizeof *v);
        increment(v, N);
        acc_memcpy_from_device(u, acc_deviceptr(v), N * sizeof *u);
    }
    double sum = total(u, N) + total(v, N);
    acc_map_data(u, block, N * sizeof *u);
    increment(u, N);
    acc_update_self(u, N * sizeof *u);
    acc_unmap_data(u);
    acc_free(block);
    return sum + total(u, N);
}

static double not_created(void) {
    double *u = filled(N, 1), *unused = filled(N, 2);
    int is_used = 0;
#pragma acc parallel loop copy(u[0 : N]) no_create(unused[0 : N])
    for (int i = 0; i < N; i++)
        u[i] += is_used ? unused[i] : 1;
    return total(u, N);
}

static double declared(void) {
    double table[100], sum = 0;
    for (int i = 0; i < 100; i++)
        table[i] = i;
    {
        double work[100];
#pragma acc declare create(work)
#pragma acc serial copy(sum) present(work)
        for (int i = 0; i < 100; i++)
            sum += work[i] = table[i];
    }
    return sum;
}

static double queues(void) {
    double *u = filled(N, 1), *v = filled(N, 2), *w = filled(N, 3), sum = 0;
    int far = 70000, gangs = 2;
#pragma acc enter data copyin(u[0 : N]) create(v[0 : N]) async(1)
    for (int step = 0; step < 4; step++) {
#pragma acc parallel loop present(u[0 : N], v[0 : N]) async(far) wait(1) num_gangs(gangs)
        for (int i = 0; i < N; i++)
            v[i] = u[i] + 1;
#pragma acc parallel loop copy(w[0 : N]) async
        for (int i = 0; i < N; i++)
            w[i] += 1;
        /* More arguments than registers, and than a wrapper would pass on. */
#pragma acc update self(v[0 : N]) async(2) wait(3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, far)
#pragma acc wait(2)
        sum += v[step];
        u[step] = 9;
#pragma acc update device(u[step : 1]) async(1)
#pragma acc parallel loop copyin(w[0 : N]) present(u[0 : N]) wait
        for (int i = 0; i < N; i++)
            u[i] += w[i];
    }
#pragma acc exit data copyout(u[0 : N]) delete(v[0 : N]) async(1)
    while (!acc_async_test(1))
        ;
    increment(u, N);
    acc_wait(far);
    acc_wait_all();
    increment(u, N);
    return sum + total(u, N) + total(w, N);
}

#ifdef _OPENMP
static double with_openmp(void) {
    double *u = filled(N, 1);
#pragma acc enter data copyin(u[0 : N])
#pragma omp target map(u[0 : N])
    u[0] += 1;
#pragma omp target enter data map(to : u[0 : N])
#pragma acc exit data copyout(u[0 : N])
    increment(u, N);
#pragma omp target exit data map(from : u[0 : N])
    return total(u, N);
}
#endif

static void *work_on(void *array) {
    static _Atomic int queues;
    int queue = queues++;
    acc_copyin_async(array, N * sizeof(double), queue);
    acc_wait(queue);
    increment(array, N);
    acc_copyout(array, N * sizeof(double));
    return array;
}

static double threads(void) {
    pthread_t workers[4];
    double sum = 0;
    acc_init(acc_device_default);
    for (int i = 0; i < 4; i++)
        pthread_create(&workers[i], NULL, work_on, filled(N, i));
    for (int i = 0; i < 4; i++) {
        void *array;
        pthread_join(workers[i], &array);
        sum += total(array, N);
    }
    return sum;
}

static double shut_down(void) {
    double *u = filled(N, 1);
    /* These open no device, which `acc_init` would refuse. */
    acc_free(acc_malloc(0));
    for (int round = 0; round < 2; round++) {
        acc_init(acc_device_default);
        acc_copyin(u, N * sizeof *u);
        increment(u, N);
        acc_update_self(u, N * sizeof *u);
        increment(u, N);
        acc_shutdown(acc_device_default);
    }
    return total(u, N);
}

int main(int count, char **words) {
    (void)count;
    SCENARIO(nested)
    SCENARIO(on_the_host)
    SCENARIO(reference_counts)
    SCENARIO(attached)
    SCENARIO(device_pointers)
    SCENARIO(not_created)
    SCENARIO(declared)
    SCENARIO(queues)
#ifdef _OPENMP
    SCENARIO(with_openmp)
#endif
    SCENARIO(threads)
    SCENARIO(shut_down)
    return 2;
}
