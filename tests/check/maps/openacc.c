/* As mistakes.c, in OpenACC. */
#include "arrays.h"
#include <openacc.h>

static int mended;

static double no_upload(void) {
    double *rho = filled(N, 1), sum = 0;
#pragma acc enter data copyin(rho[0 : N]) /* no_upload:transfer */
    for (int i = 16; i < 48; i++)
        rho[i] = 0.1;
    if (mended) {
#pragma acc update device(rho[16 : 32])
    }
#pragma acc parallel loop present(rho[0 : N]) reduction(max : sum) /* no_upload:region */
    for (int i = 16; i < 48; i++)
        sum = sum > rho[i] ? sum : rho[i];
#pragma acc exit data delete(rho[0 : N])
    return sum;
}

static double no_download(void) {
    double *u = filled(N, 1), sum;
#pragma acc data copy(u[0 : N])
    {
#pragma acc kernels /* no_download:region */
        for (int i = 1; i < 100; i++)
            u[i] = 0.1;
        if (mended) {
#pragma acc update self(u[1 : 99])
        }
        sum = u[50]; /* no_download:host_read */
    }
    return sum;
}

static double copyin_for_copy(void) {
    double *x = filled(N, 0.1), *y = filled(N, 2);
    if (mended) {
#pragma acc parallel loop copyin(x[0 : N]) copy(y[0 : N])
        for (int i = 0; i < N; i++)
            y[i] += x[i];
    } else {
#pragma acc parallel loop copyin(x[0 : N], y[0 : N]) /* copyin_for_copy:region */
        for (int i = 0; i < N; i++)
            y[i] += x[i];
    }
    return y[7]; /* copyin_for_copy:host_read */
}

static double create_for_copyin(void) {
    int *weights = calloc(N, sizeof *weights), *doubled = calloc(N, sizeof *doubled);
#pragma acc data create(weights[0 : N]) copyout(doubled[0 : N]) /* create_for_copyin:mapped */
    {
        if (mended) {
#pragma acc update device(weights[0 : N])
        }
#pragma acc parallel loop /* create_for_copyin:region */
        for (int i = 0; i < N; i++)
            doubled[i] = 2 * weights[i];
    }
    return doubled[7];
}

static double entered_twice(void) {
    double *energy = filled(N, 1);
    for (int i = 0; i < 2; i++)
        acc_copyin(energy, N * sizeof *energy); /* entered_twice:open */
#pragma acc serial present(energy[0 : N])
    energy[7] = 0.1;
    if (mended) {
#pragma acc exit data copyout(energy[0 : N]) finalize
    } else {
#pragma acc exit data copyout(energy[0 : N]) /* entered_twice:no_copy */
    }
    return energy[7];
}

static double overrun(void) {
    double *first = filled(N, 1), *second = filled(N, 2);
    int count = mended ? N : N + 1;
#pragma acc parallel loop copy(first[0 : N], second[0 : N]) /* overrun:allocated */
    for (int i = 0; i < count; i++)
        first[i] = 3, second[i % N] = 4;
    return first[0] + second[0];
}

static double queued_overrun(void) {
    static double *block;
    static int count;
    block = acc_malloc(N * sizeof *block), count = mended ? N : N + 1; /* queued_overrun:allocated */
#pragma acc parallel loop deviceptr(block) async(2)
    for (int i = 0; i < count; i++)
        block[i] = 3;
#pragma acc wait(2)
    acc_free(block); /* queued_overrun:freed */
    return 0;
}

static double leak(void) {
    double *kept = filled(N, 1), *lost = filled(N, 2);
#pragma acc enter data create(kept[0 : N], lost[0 : N])
#pragma acc exit data delete(kept[0 : N])
    if (mended)
        acc_delete(lost, N * sizeof *lost);
    return kept[0];
}

static double never_written(void) {
    double *result = filled(N, 1);
    acc_create(result, N * sizeof *result); /* never_written:allocated */
    if (mended)
        acc_update_device(result, N * sizeof *result);
    acc_copyout(result, N * sizeof *result);
    return mended ? result[0] : 0;
}

static double section_too_long(void) {
    double *nodes = filled(100, 1);
    int count = mended ? 100 : 101;
#pragma acc enter data copyin(nodes[0 : count]) /* section_too_long:mapped */
#pragma acc exit data delete(nodes[0 : count])
    return nodes[0];
}

static double update_absent(void) {
    double *mass = filled(N, 1);
#pragma acc data copy(mass[0 : N]) if (mended)
    {
#pragma acc update device(mass[0 : N]) /* update_absent:needed */
    }
    return mass[0];
}

static double not_present(void) {
    double *mass = filled(N, 1);
#pragma acc data copy(mass[0 : N]) if (mended)
#pragma acc parallel loop present(mass[0 : N]) /* not_present:needed */
    for (int i = 0; i < N; i++)
        mass[i] = 2;
    return mass[0];
}

/* The data is followed again once its queue has been waited for. */
static double after_a_wait(void) {
    double *u = filled(N, 1), sum;
#pragma acc enter data copyin(u[0 : N]) async(1)
#pragma acc wait(1) async(2)
#pragma acc wait(2)
#pragma acc parallel loop present(u[0 : N]) /* after_a_wait:region */
    for (int i = 0; i < N; i++)
        u[i] = 0.1;
    if (mended)
        acc_update_self(u, N * sizeof *u);
    sum = u[50]; /* after_a_wait:host_read */
#pragma acc exit data delete(u[0 : N])
    return sum;
}

int main(int count, char **words) {
    mended = count > 2;
    SCENARIO(no_upload)
    SCENARIO(no_download)
    SCENARIO(copyin_for_copy)
    SCENARIO(create_for_copyin)
    SCENARIO(entered_twice)
    SCENARIO(overrun)
    SCENARIO(queued_overrun)
    SCENARIO(leak)
    SCENARIO(never_written)
    SCENARIO(section_too_long)
    SCENARIO(update_absent)
    SCENARIO(not_present)
    SCENARIO(after_a_wait)
    return 2;
}
