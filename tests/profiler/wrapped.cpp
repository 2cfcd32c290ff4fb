/* A program that reaches the routines through the layers of frameworks. The tests find a call's line by its comment. */
#include <memory>
#include <ompmem.h>

#define APART __attribute__((noinline))

namespace Kokkos {
template <class T> struct View {
    std::shared_ptr<T> data;
    APART View() : data((T *)omp_target_alloc(64, 0), [](T *memory) { omp_target_free(memory, 0); }) {}
};

template <class T> APART bool deep_copy(const View<T> &view, int value) {
    return omp_target_memset(view.data.get(), value, 64, 0);
}
} // namespace Kokkos

APART bool house_clear(const Kokkos::View<double> &view) {
    return omp_target_memset(view.data.get(), 0, 32, 0); /* house */
}

/* Its two calls have the same caller in the framework and the same stack pointer. */
APART static int solve(const Kokkos::View<double> &view) {
    int done = Kokkos::deep_copy(view, 1);    /* first */
    return done + Kokkos::deep_copy(view, 2); /* second */
}

int main(int argc, char **) {
    Kokkos::View<double> view;    /* view */
    int done = house_clear(view); /* clear */
    for (int i = 0; i < 3 * argc; i++)
        done += solve(view); /* loop */
    done += solve(view);     /* last */
    return done != 9;
}
