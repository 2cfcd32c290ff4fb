// Programs that move more than they need. The argument names one, and it prints its results.
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define STEPS 20
static int n = 1 << 15;

static double *numbers(double first) {
    double *array = malloc(n * sizeof *array);
    for (int i = 0; i < n; i++)
        array[i] = first + i % 7;
    return array;
}

static void show(const double *array) {
    double sum = 0;
    for (int i = 0; i < n; i++)
        sum += array[i] * (1 + i % 3);
    printf("%.17g\n", sum);
}

// One region maps five arrays in the same way, and each needs something else.
static void roles(void) {
    double *table = numbers(1), *work = malloc(n * sizeof *work), *field = numbers(2), *probe = numbers(0);
    double *force = numbers(0);
    for (int step = 0; step < STEPS; step++) {
        force[step] = step;
#pragma omp target teams distribute parallel for map(tofrom : table[0 : n], work[0 : n], field[0 : n])                 \
    map(tofrom : probe[0 : n], force[0 : n])
        for (int i = 0; i < n; i++) {
            work[i] = table[i] + field[i];
            field[i] = work[i] / 2 + force[i];
            probe[i] += field[i];
        }
        printf("%.17g\n", probe[step]);
    }
    show(field);
    free(table), free(work), free(field), free(probe), free(force);
}

static void relax(double *u, const double *weight) {
#pragma omp target teams distribute parallel for map(tofrom : u[0 : n]) map(to : weight[0 : n])
    for (int i = 0; i < n; i++)
        u[i] = u[i] / 2 + weight[i];
}

static void in_a_function(void) {
    double *field = numbers(100), *table = numbers(1);
    for (int step = 0; step < STEPS; step++) {
        relax(field, table);
    }
    show(field);
    free(field), free(table);
}

static void two_buffers(void) {
    double *in = numbers(1), *out = numbers(0);
    for (int step = 0; step < STEPS + 1; step++) {
#pragma omp target teams distribute parallel for map(to : in[0 : n]) map(from : out[0 : n])
        for (int i = 0; i < n; i++)
            out[i] = (in[i] + in[(i + 1) % n]) / 2 + 1;
        double *swap = in;
        in = out, out = swap;
    }
    show(in);
    free(in), free(out);
}

static void smooth(const double *in, double *out, int length) {
#pragma omp target teams distribute parallel for map(to : in[0 : length]) map(from : out[0 : length])
    for (int i = 0; i < length; i++)
        out[i] = in[i] / 2 + in[(i + 1) % length];
}

static void two_buffers_in_a_function(void) {
    double *old = numbers(1), *new = numbers(0);
    for (int step = 0; step < STEPS; step++) {
        smooth(old, new, n);
        double *swap = old;
        old = new, new = swap;
    }
    show(old);
    free(old), free(new);
}

static void updates(void) {
    double *table = numbers(1), *field = numbers(2), *unread = numbers(3);
#pragma omp target data map(alloc : table[0 : n]) map(to : field[0 : n], unread[0 : n])
    {
        for (int step = 0; step < STEPS; step++) {
#pragma omp target update to(table[0 : n])
#pragma omp target teams distribute parallel for
            for (int i = 0; i < n; i++)
                field[i] += table[i] + ++unread[i];
#pragma omp target update from(field[0 : n], unread[0 : n])
        }
    }
    show(field);
    free(table), free(field), free(unread);
}

// Each step has the same result, as in a benchmark.
static void repeats(void) {
    double *in = numbers(1), *out = numbers(0);
    for (int step = 0; step < STEPS; step++) {
#pragma omp target data map(to : in[0 : n]) map(from : out[0 : n])
        {
#pragma omp target teams distribute parallel for
            for (int i = 0; i < n; i++)
                out[i] = 2 * in[i];
        }
    }
    show(out);
    free(in), free(out);
}

static void enter_and_exit(void) {
    double *table = numbers(1), *field = numbers(0);
    for (int step = 0; step < STEPS; step++) {
#pragma omp target enter data map(to : table[0 : n], field[0 : n])
#pragma omp target teams distribute parallel for
        for (int i = 0; i < n; i++)
            field[i] += table[i];
#pragma omp target exit data map(release : table[0 : n]) map(from : field[0 : n])
        printf("%g\n", field[step]);
    }
    free(table), free(field);
}

static void some_steps(void) {
    double *field = numbers(2);
    for (int step = 1; step <= STEPS; step++) {
#pragma omp target teams distribute parallel for map(tofrom : field[0 : n])
        for (int i = 0; i < n; i++)
            field[i] += 1;
        if (step % 10 == 5) {
            show(field);
        }
    }
    free(field);
}

static void temporaries(void) {
    for (int step = 0; step < STEPS; step++) {
        double *in = numbers(step), *out = numbers(0);
#pragma omp target teams distribute parallel for map(tofrom : in[0 : n], out[0 : n])
        for (int i = 0; i < n; i++)
            out[i] += in[i];
        show(out);
        free(in), free(out);
    }
}

static void unused(void) {
    double *early = numbers(1), *field = numbers(2);
#pragma omp target enter data map(to : early[0 : n])
#pragma omp target exit data map(release : early[0 : n])
#pragma omp target enter data map(to : field[0 : n])
    field[0] = 7;
#pragma omp target update to(field[0 : n])
#pragma omp target teams distribute parallel for
    for (int i = 0; i < n; i++)
        field[i] *= 2;
#pragma omp target exit data map(from : field[0 : n])
    show(field);
    free(early), free(field);
}

static double grid[1 << 15], weights[1 << 15];

static void statics(void) {
    for (int i = 0; i < n; i++)
        weights[i] = i % 5;
    for (int step = 0; step < STEPS; step++) {
#pragma omp target teams distribute parallel for
        for (int i = 0; i < n; i++)
            grid[i] += weights[i];
    }
    show(grid);
}

// In the next ones, the obvious advice would change the results.

// Each step has the same upload, and needs it.
static void works_in_place(void) {
    double *input = numbers(1), *sum = numbers(0);
    for (int step = 0; step < STEPS; step++) {
#pragma omp target teams distribute parallel for map(to : input[0 : n]) map(tofrom : sum[0 : n])
        for (int i = 0; i < n; i++)
            sum[i] += input[i] += step == 13;
    }
    show(sum);
    free(input), free(sum);
}

static void fill(double *array) {
    for (int i = 0; i < n; i++)
        array[i] = i % 9;
}

// A constant that is set in the first step, and a result that is read in the last.
static void first_and_last(void) {
    double *table = numbers(0), *field = numbers(0);
    FILE *scrap = tmpfile();
    for (int step = 0; step < STEPS; step++) {
        if (step == 0)
            fill(table);
#pragma omp target teams distribute parallel for map(tofrom : table[0 : n], field[0 : n])
        for (int i = 0; i < n; i++)
            field[i] += table[i];
        if (step == STEPS - 1) {
            fwrite(field, 1, 8192, scrap);
        }
    }
    double written[1024];
    rewind(scrap);
    printf("%g\n", written[fread(written, sizeof *written, 1024, scrap) - 1]);
    free(table), free(field);
}

// The first element of static data shares its page with other variables.
static void first_element(void) {
    for (int step = 0; step < STEPS; step++) {
#pragma omp target teams distribute parallel for
        for (int i = 0; i < n; i++)
            grid[i] += step;
        printf("%g\n", grid[0]);
    }
}

// A directive after this loop would not wait for its regions.
static void tasks(void) {
    double *table = numbers(1), *field = numbers(0);
    for (int step = 0; step < STEPS; step++) {
#pragma omp target map(to : table[0 : n]) map(tofrom : field[0 : n]) nowait depend(inout : field[0])
        for (int i = 0; i < n; i++)
            field[i] += table[i];
    }
#pragma omp taskwait
    show(field);
    free(table), free(field);
}

static void private_copy(void) {
    for (int step = 0; step < STEPS; step++) {
#pragma omp target firstprivate(weights)
        if (weights[step] != 0)
            __builtin_trap();
    }
}

static double *kept;

static void show_kept(void) {
    show(kept);
}

static void read_at_exit(void) {
    atexit(show_kept);
    double *field = kept = numbers(1);
    for (int step = 0; step < STEPS; step++) {
#pragma omp target teams distribute parallel for map(tofrom : field[0 : n])
        for (int i = 0; i < n; i++)
            field[i] += 1;
    }
}

// No region runs, but other code uses the device's copy.
static void by_address(void) {
    double *input = numbers(1), *copy = numbers(0);
#pragma omp target data map(to : input[0 : n]) use_device_ptr(input)
    omp_target_memcpy(copy, input, n * sizeof *copy, 0, 0, omp_get_initial_device(), omp_get_default_device());
    show(copy);
    free(input), free(copy);
}

static void first_rank_reads(void) {
    double *table = numbers(1), *field = numbers(2);
    for (int step = 0; step < STEPS; step++) {
#pragma omp target teams distribute parallel for map(tofrom : table[0 : n], field[0 : n])
        for (int i = 0; i < n; i++)
            field[i] += table[i];
    }
    if (!strcmp(getenv("PMI_RANK"), "0"))
        show(field);
    free(table), free(field);
}

static void wrong(void) {
    double *table = numbers(1), *sum = numbers(0);
    for (int step = 0; step < STEPS; step++) {
#pragma omp target teams distribute parallel for map(tofrom : table[0 : n]) map(from : sum[0 : n])
        for (int i = 0; i < n; i++)
            sum[i] += table[i];
    }
    free(table), free(sum);
}

// The runtime's own buffers get the addresses that `gone` has had, on the heap and on the stack.
static void map_and_release(char *gone, size_t bytes) {
    memset(gone, 1, bytes);
#pragma omp target enter data map(to : gone[0 : bytes])
#pragma omp target exit data map(release : gone[0 : bytes])
}

static void on_the_stack(void) {
    char deep[1 << 16];
    map_and_release(deep, sizeof deep);
}

static void reused_addresses(void) {
    double *field = numbers(1), *table = numbers(2);
    struct {
        double *values;
    } holder = {table};
    char *small[64];
    for (int i = 0; i < 64; i++)
        map_and_release(small[i] = malloc(24), 24);
    for (int i = 0; i < 64; i++)
        free(small[i]);
    on_the_stack();
    for (int step = 0; step < STEPS; step++) {
#pragma omp target map(tofrom : field[0 : n], table[0 : n])
        field[step] += table[step];
#pragma omp target map(to : holder, holder.values[0 : n]) map(tofrom : field[0 : n])
        field[step] += holder.values[step];
    }
    show(field);
}

// `later` is the first half of the memory that `gone` has had.
static void associated_later(void) {
    double *later = numbers(1);
    int device = omp_get_default_device(), half = n / 2;
    map_and_release((char *)later, n * sizeof *later);
    void *block = omp_target_alloc(half * sizeof *later, device);
    if (omp_target_associate_ptr(later, block, half * sizeof *later, 0, device))
        exit(1);
#pragma omp target update to(later[0 : half])
}

static void too_large(void) {
    double *field = numbers(1), *half = numbers(2), *huge = (double *)(1ul << 55);
    size_t length = 1ul << 47;
#pragma omp target enter data map(to : field[0 : n], half[0 : n / 2])
#pragma omp target enter data map(alloc : huge[0 : length])
    printf("%p %p %p\n", (void *)field, (void *)half, (void *)huge);
}

int main(int count, char **arguments) {
    n = count > 2 ? atoi(arguments[2]) : n;
#define PROGRAM(name)                                                                                                  \
    {                                                                                                                  \
        #name, name                                                                                                    \
    }
    const struct {
        const char *name;
        void (*run)(void);
    } programs[] = {
        PROGRAM(roles),
        PROGRAM(in_a_function),
        PROGRAM(two_buffers),
        PROGRAM(updates),
        PROGRAM(some_steps),
        PROGRAM(temporaries),
        PROGRAM(unused),
        PROGRAM(statics),
        PROGRAM(first_element),
        PROGRAM(read_at_exit),
        PROGRAM(works_in_place),
        PROGRAM(first_and_last),
        PROGRAM(by_address),
        PROGRAM(wrong),
        PROGRAM(tasks),
        PROGRAM(private_copy),
        PROGRAM(repeats),
        PROGRAM(enter_and_exit),
        PROGRAM(two_buffers_in_a_function),
        PROGRAM(first_rank_reads),
        PROGRAM(reused_addresses),
        PROGRAM(associated_later),
        PROGRAM(too_large),
    };
    int index = 0;
    while (strcmp(programs[index].name, arguments[1]))
        index++;
    programs[index].run();
    return 0;
}
