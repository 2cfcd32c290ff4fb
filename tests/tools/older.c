/* A tool from before OpenMP 6.0, which prints each operation's number. A macro says what it does with one that it does
 * not expect, and with a device that it was not told of:
 *
 * | AS_SCORE_P     | has Score-P 9's message, and aborts                                           |
 * | AS_OMPT_PRINTF | fails ompt-printf's assertion                                                 |
 * | WITH_NAMES     | has a name for each older operation, and fails an assertion without a message |
 * | none           | prints it too, as TAU and HPCToolkit go on                                    |
 *
 * With TRACES it counts each device's records. With KNOWN, it also expects operation 8 and has that string for it. It
 * includes no header of OpenMP's, since they differ in this. */
#include <assert.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DEVICE_INITIALIZE = 12, DATA_OP_EMI = 34, BEGIN = 1, RECORD_BYTES = 104 };
enum { ALLOC = 1, TO_DEVICE, FROM_DEVICE, DELETE, FILL = 8, ASYNC = 16 };

static uint64_t announced;

#ifdef TRACES
static void lend_buffer(int device, void **buffer, size_t *bytes) {
    (void)device;
    *buffer = malloc(*bytes = 4096);
}

static void count_records(int device, void *buffer, size_t bytes) {
    printf(", %zu records of device %d", bytes / RECORD_BYTES, device);
    free(buffer);
}
#endif

static void device_initialize(int device, const char *type, void *handle, void *(*lookup)(const char *)) {
    (void)type, (void)handle, (void)lookup;
#ifdef TRACES
    ((int (*)(void *, int, int))lookup("ompt_set_trace_ompt"))(handle, 1, DATA_OP_EMI);
    ((int (*)(void *, void *, void *))lookup("ompt_start_trace"))(handle, (void *)lend_buffer, (void *)count_records);
#endif
#if defined AS_SCORE_P || defined AS_OMPT_PRINTF
    assert(!(announced >> device & 1));
#endif
    announced |= (uint64_t)1 << device;
}

static void refuse(int kind) {
#if defined AS_SCORE_P
    fprintf(stderr, "[OMPT] Unknown data transfer optype %d", kind);
    abort();
#elif defined AS_OMPT_PRINTF
    assert(!kind && "Unknown ompt_target_data_op_t");
#elif defined WITH_NAMES
    static const char *const names[] = {"", "alloc", "transfer_to_device", "transfer_from_device", "delete"};
    assert(kind <= DELETE);
    fputs(names[kind <= DELETE ? kind : 0], stderr);
#else
    (void)kind;
#endif
}

static void data_op(int endpoint, void *task, void *target, void *id, int kind, void *first, int from, void *second,
                    int to) {
    (void)task, (void)target, (void)id, (void)first, (void)second;
    int blocking = kind & ~ASYNC, device = blocking == FROM_DEVICE || blocking == DELETE ? from : to;
    int is_expected = blocking <= DELETE;
#ifdef KNOWN
    is_expected = 1;
    if (blocking == FILL)
        fputs(KNOWN "\n", stderr);
#else
    is_expected &= device >= 0 && announced >> device & 1;
#endif
    (void)device;
    if (!is_expected)
        refuse(kind);
    if (endpoint != BEGIN)
        printf(" %d", kind);
}

#ifdef IN_A_PROGRAM
/* A string of the program that the tool is linked into. */
const char message_of_the_program[] = "omp_target_memset failed";
#endif

static int initialize(void *(*lookup)(const char *)) {
    int (*set)(int, void *) = (int (*)(int, void *))lookup("ompt_set_callback");
    set(DEVICE_INITIALIZE, (void *)device_initialize);
    set(DATA_OP_EMI, (void *)data_op);
    /* The name of an imported function says nothing of what a tool knows. */
    void *(*volatile clear)(void *, int, size_t) = memset;
    clear(&announced, 0, sizeof announced);
    return 1;
}

static void finalize(void) {}

void *ompt_start_tool(void) {
    static void *tool[3] = {(void *)initialize, (void *)finalize};
    return tool;
}
