/* Calls omp_control_tool, and prints each result. Under LLVM it needs nothing of ompmem. */
#ifdef __clang__
#include <omp.h>
#define OMPMEM_CONTROL_PHASE 28525
#else
#define OMPMEM_WEAK_CONTROL
#include <ompmem.h>
#endif

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MIB = 1 << 20 };
static char table[4 * MIB], work[MIB], scratch[8 * MIB];

static void command(int number, const char *argument) {
    int (*volatile routine)(int, int, void *) = omp_control_tool;
    printf("%d ", routine ? routine(number, 7, (void *)argument) : omp_control_tool_notool);
}

static void phase(const char *name) {
    command(OMPMEM_CONTROL_PHASE, name);
}

static void upload(int times) {
    for (int i = 0; i < times; i++) {
#pragma omp target enter data map(to : work)
#pragma omp target exit data map(delete : work)
    }
}

static void steps(void) {
    command(omp_control_tool_pause, NULL);
    phase("set-up");
#pragma omp target enter data map(to : table) /* table */
    for (int i = 0; i < 3; i++) {
#pragma omp target enter data map(to : scratch)
#pragma omp target exit data map(from : scratch)
    }
    phase("solve");
    command(omp_control_tool_start, NULL);
    upload(2);
    phase("</output> \"é\"");
#pragma omp target update from(table)
    phase(NULL);
    upload(1);
    phase("solve");
    upload(3);
    command(omp_control_tool_end, NULL);
    command(omp_control_tool_start, NULL);
    upload(5);
    command(64, NULL);
}

/* Copies the files as they are when the flush returns. */
static int flush(void) {
    phase("solve");
    upload(3);
    command(omp_control_tool_flush, NULL);
    unsetenv("LD_PRELOAD");
    int failed = system("cp summary.json flushed-summary.json && cp trace.json flushed-trace.json");
    upload(1);
    return failed;
}

static void names(void) {
    char name[402] = "x";
    for (int i = 0; i < 200; i++)
        strcat(name, "é");
    phase(name);
    upload(1);
    phase("\xff");
    upload(1);
    for (int i = 0; i < 300; i++) {
        snprintf(name, sizeof name, "step %d", i);
        phase(name);
        upload(1);
    }
    phase("step 0");
    upload(1);
}

static int family(void) {
    phase("inherited");
    command(omp_control_tool_pause, NULL);
    fflush(stdout);
    if (fork() == 0) {
        upload(2);
        command(omp_control_tool_start, NULL);
        upload(3);
        exit(0);
    }
    int status = 1;
    wait(&status);
    return status;
}

static void results(void) {
    /* Before this, libomp 19 gives its tool no command. */
    omp_get_max_threads();
    command(omp_control_tool_pause, NULL);
    phase("solve");
    command(omp_control_tool_start, NULL);
    upload(1);
    command(64, "other");
}

int main(int count, char **arguments) {
    const char *scenario = count > 1 ? arguments[1] : "";
    if (strcmp(scenario, "flush") == 0)
        return flush() != 0;
    if (strcmp(scenario, "family") == 0)
        return family() != 0;
    if (strcmp(scenario, "steps") == 0)
        steps();
    else if (strcmp(scenario, "names") == 0)
        names();
    else if (strcmp(scenario, "results") == 0)
        results();
    else
        upload(1);
    return 0;
}
