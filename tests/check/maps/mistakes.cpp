// As mistakes.c, with `std::vector` and `this`.
#include "arrays.h"
#include <vector>

static bool mended;

class Solver {
  public:
    Solver() : values(filled(N, 1)), history(N, 0.5) {
#pragma omp target enter data map(to : this[0 : 1]) /* member_changed:transfer, member_not_mapped:mapped */
    }
    ~Solver() {
#pragma omp target exit data map(delete : this[0 : 1])
        free(values);
    }
    void map_values() {
#pragma omp target enter data map(to : values[0 : N])
    }
    void unmap_values() {
#pragma omp target exit data map(release : values[0 : N])
    }
    void set_factor(double value) {
        factor = value;
        if (mended) {
#pragma omp target update to(factor)
        }
    }
    double weighted() {
        double sum = 0;
#pragma omp target map(sum) /* member_changed:region, member_not_mapped:region */
        for (int i = 0; i < N; i++)
            sum += factor * values[i];
        return sum;
    }

  private:
    double factor = 1, *values;
    // The device never uses it.
    std::vector<double> history;
};

static double member_changed() {
    Solver solver;
    solver.map_values();
    solver.set_factor(3);
    double sum = solver.weighted();
    solver.unmap_values();
    return sum;
}

static double member_not_mapped() {
    Solver solver;
    if (mended)
        solver.map_values();
    double sum = solver.weighted();
    if (mended)
        solver.unmap_values();
    return sum;
}

static double vector_read() {
    std::vector<float> speeds(N, 1);
    float *v = speeds.data(), last;
#pragma omp target data map(tofrom : v[0 : N])
    {
#pragma omp target /* vector_read:region */
        for (int i = 0; i < N; i++)
            v[i] *= 3;
        if (mended) {
#pragma omp target update from(v[0 : N])
        }
        last = speeds.back();
    }
    return last;
}

static double vector_grown() {
    std::vector<double> particles(N, 1);
    double *p = particles.data(), sum = 0;
#pragma omp target enter data map(to : p[0 : N]) /* vector_grown:open */
    if (mended) {
#pragma omp target exit data map(release : p[0 : N])
    }
    particles.push_back(2);
    p = particles.data();
#pragma omp target map(sum) map(to : p[0 : N + 1])
    sum = p[N];
    return sum;
}

int main(int count, char **words) {
    mended = count > 2;
    SCENARIO(member_changed) SCENARIO(member_not_mapped) SCENARIO(vector_read) SCENARIO(vector_grown) return 2;
}
