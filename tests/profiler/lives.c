/* Programs that treat their process in some special way. The first argument names a scenario. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <ompmem.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(holds) ((holds) ? (void)0 : (printf("line %d: %s\n", __LINE__, #holds), exit(99)))

static char *block;

static void fill(long times) {
    block = block ? block : omp_target_alloc(64, 0);
    for (long i = 0; i < times; i++)
        CHECK(omp_target_memset(block, 1, 64, 0));
}

static void refused(void) {
    fill(0);
    CHECK(!omp_target_memset(block, 1, 65, 0));
}

/* It fills `left` times, and starts again with one less. Some of the arguments of `execl` are on the stack. */
static void again(char *self, int left, int argc, char **argv) {
    CHECK(argc == 3 || !strcmp(argv[9], "last"));
    fill(1);
    CHECK(execl("/nowhere", "nothing", NULL) == -1 && errno == ENOENT);
    fill(left - 1);
    if (left > 1)
        CHECK(!execl(self, self, "again", (char[]){'0' + left - 1, 0}, "", "", "", "", "", "", "last", NULL));
}

static void leave_without_exit(void) {
    fill(2);
    pid_t child = vfork();
    if (!child)
        _exit(0);
    CHECK(waitpid(child, NULL, 0) == child);
    fill(3);
    _exit(0);
}

/* The file `data` takes descriptor 2 unless that is open, and `how` may free it or redirect it first. */
static void data_and_messages(const char *how) {
    if (!strcmp(how, "close"))
        close(2);
    if (!strcmp(how, "fclose"))
        fclose(stderr);
    if (!strcmp(how, "freopen"))
        CHECK(freopen("log", "w", stderr) && !setvbuf(stderr, NULL, _IONBF, 0));
    if (!strcmp(how, "dup2"))
        CHECK(dup2(open("log", O_CREAT | O_TRUNC | O_WRONLY, 0600), 2) == 2);
    CHECK(write(open("data", O_CREAT | O_TRUNC | O_WRONLY, 0600), "DATA", 4) == 4);
    refused();
}

static void streams_stay_closed(void) {
    fill(1);
    for (int stream = 0; stream < 3; stream++)
        if (write(stream, "stray", 5) != -1 || errno != EBADF)
            exit(98);
}

static volatile int steps;

static __attribute__((noinline)) void walk(int depth) {
    if (!depth) {
        CHECK(omp_target_memset(block, 1, 64, 0));
        return;
    }
    walk(depth - 1), steps++;
    walk(depth - 1), steps++;
}

static long peak_mebibytes(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss >> 10;
}

/* It prints the memory that 2^16 more call paths take. The loop before them outlasts the reading of debug files. */
static void tree(void) {
    fill(100000);
    long before = peak_mebibytes();
    walk(16);
    printf("%ld", peak_mebibytes() - before);
}

/* It prints its number, and when its input ends, how many queued signals have come. */
static void count_signals(void) {
    sigset_t counted;
    int count = 0;
    sigemptyset(&counted), sigaddset(&counted, SIGRTMIN), sigprocmask(SIG_BLOCK, &counted, NULL);
    fill(1);
    printf("%d\n", getpid()), fflush(stdout);
    CHECK(getchar() == EOF);
    while (sigtimedwait(&counted, NULL, &(struct timespec){0}) > 0)
        count++;
    printf("%d\n", count);
}

static void childless(void) {
    sigset_t pending;
    fill(1);
    CHECK(waitpid(-1, NULL, WNOHANG) == -1 && errno == ECHILD);
    CHECK(!sigpending(&pending) && !sigismember(&pending, SIGCHLD));
}

int main(int argc, char **argv) {
    CHECK(argc > 1);
    if (!strcmp(argv[1], "again"))
        again(argv[0], atoi(argv[2]), argc, argv);
    else if (!strcmp(argv[1], "_exit"))
        leave_without_exit();
    else if (!strcmp(argv[1], "dies"))
        fill(0), raise(SIGKILL);
    else if (!strcmp(argv[1], "prints"))
        printf("before\nres"), fflush(stdout), fill(3), puts("ult");
    else if (!strcmp(argv[1], "data"))
        data_and_messages(argv[2]);
    else if (!strcmp(argv[1], "closed"))
        streams_stay_closed();
    else if (!strcmp(argv[1], "refused"))
        refused();
    else if (!strcmp(argv[1], "tree"))
        tree();
    else if (!strcmp(argv[1], "signals"))
        count_signals();
    else if (!strcmp(argv[1], "childless"))
        childless();
    else
        CHECK(!"a known scenario");
    return 0;
}
