/* A library with regions, which extension.py loads. */
#include <omp.h>

double scale(double *values, int count, int written) {
    double sum = 0;
#pragma omp target teams distribute parallel for map(tofrom : values[0 : count]) /* scaled */
    for (int i = 0; i < written; i++)
        values[i] = i < count ? 2 * values[i] : 1;
    for (int i = 0; i < count; i++)
        sum += values[i];
    return sum;
}

double stale(double *values, int count) {
    double first = 0;
#pragma omp target data map(to : values[0 : count])
    {
        values[0] += 1;
#pragma omp target map(from : first) map(to : values[0 : count])
        first = values[0];
    }
    return first;
}

int devices(void) {
    return omp_get_num_devices();
}
