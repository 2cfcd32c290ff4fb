/* The events of each routine. SCENARIO picks the callback, "emi" or "older"; OMPMEM_OMPT picks the form.
 * Built without optimisation, so that the code of a call lies between the two `here` around it. */
#include "tool.h"

struct event {
    ompt_scope_endpoint_t endpoint;
    ompt_id_t id;
    int optype;
    const void *first;
    int first_device;
    const void *second;
    int second_device;
    size_t bytes;
    const void *caller;
};

static struct event events[16];
static int count, checked, strict, older;
static const void *call_start, *call_end;
static ompt_id_t last_id;
static const size_t volume[] = {2, 3}, to_corner[] = {1, 0}, from_corner[] = {0, 2}, to_shape[] = {4, 3},
                    from_shape[] = {2, 8};

static const void *base_of(const ompt_subvolume_t *part, const size_t *corner, const size_t *shape) {
    CHECK(part->size == 4 && part->num_dims == 2 && !memcmp(part->volume, volume, sizeof volume));
    CHECK(!memcmp(part->offsets, corner, sizeof volume) && !memcmp(part->dimensions, shape, sizeof volume));
    return part->base;
}

static void keep(struct event event) {
    if (event.optype == ompt_target_data_transfer_rect || event.optype == ompt_target_data_transfer_rect_async) {
        event.first = base_of(event.first, from_corner, from_shape);
        event.second = base_of(event.second, to_corner, to_shape);
    }
    CHECK(count < 16);
    events[count++] = event;
}

static void on_emi(DATA_OP_PARAMETERS) {
    /* What the tool writes at the begin is there at the end. */
    CHECK(target_data->value == (endpoint == ompt_scope_end ? ~*id : 0));
    target_data->value = ~*id;
    keep((struct event){endpoint, *id, optype, first, first_device, second, second_device, bytes, caller});
}

static void on_older(UNUSED ompt_id_t target_id, ompt_id_t id, ompt_target_data_op_t optype, void *first,
                     int first_device, void *second, int second_device, size_t bytes, const void *caller) {
    keep((struct event){ompt_scope_beginend, id, optype, first, first_device, second, second_device, bytes, caller});
}

static int set_up(void) {
    older = scenario("older");
    strict = getenv("OMPMEM_OMPT") != NULL;
    LISTEN(target_data_op, on_older);
    if (!older)
        LISTEN(target_data_op_emi, on_emi);
    return 1;
}

__attribute__((noinline)) static const void *here(void) {
    return __builtin_return_address(0);
}

/* Makes a call, once the events of the one before are all accounted for. */
#define CALL(statement)                                                                                                \
    do {                                                                                                               \
        CHECK(checked == count);                                                                                       \
        checked = count = 0;                                                                                           \
        call_start = here();                                                                                           \
        statement;                                                                                                     \
        call_end = here();                                                                                             \
    } while (0)

static int is_next(struct event wanted) {
    if (checked == count)
        return 0;
    struct event got = events[checked++];
    int same_id = got.id == last_id;
    last_id = got.id;
    fprintf(stderr, "endpoint %d, type %d, %p on %d, %p on %d, %zu bytes\n", got.endpoint, got.optype, got.first,
            got.first_device, got.second, got.second_device, got.bytes);
    return got.endpoint == wanted.endpoint && got.optype == wanted.optype && got.first == wanted.first &&
           got.first_device == wanted.first_device && got.second == wanted.second &&
           got.second_device == wanted.second_device && got.bytes == wanted.bytes && got.id != ompt_id_none &&
           same_id == (got.endpoint == ompt_scope_end) && call_start < got.caller && got.caller < call_end;
}

static int is_next_operation(int optype, void *first, int first_device, void *second, int second_device, size_t bytes) {
    struct event end = {ompt_scope_end, 0, optype, first, first_device, second, second_device, bytes, NULL};
    if (older || optype == ompt_target_data_associate || optype == ompt_target_data_disassociate)
        return end.endpoint = ompt_scope_beginend, is_next(end);
    struct event begin = end;
    begin.endpoint = ompt_scope_begin;
    if (optype == ompt_target_data_alloc)
        begin.second = NULL;
    return is_next(begin) && is_next(end);
}

#define OP(name) ompt_target_data_##name
#define EXPECT(...) CHECK(is_next_operation(__VA_ARGS__))

static char *a, *b, array[256];

static void allocations(void) {
    CALL(a = omp_target_alloc(256, 0));
    EXPECT(OP(alloc), NULL, host, a, 0, 256);
    CALL(b = ompx_target_alloc_pinned(200, 1));
    EXPECT(OP(alloc), NULL, host, b, 1, 200);
    void *shared;
    CALL(shared = ompx_target_alloc_shared(7, 1));
    EXPECT(OP(alloc), NULL, host, shared, 1, 7);
    CALL(omp_target_free(shared, 1));
    if (strict)
        EXPECT(OP(delete), NULL, host, shared, 1, 7);
    else
        EXPECT(OP(delete), shared, 1, NULL, -1, 7);
}

static void fills(void) {
    CALL(omp_target_memset(a + 3, 1, 100, 0));
    EXPECT(OP(memset), NULL, host, a + 3, 0, 100);
    CALL(omp_target_memset(array, 1, 9, -1));
    EXPECT(OP(memset), NULL, host, array, host, 9);
    CALL(omp_target_memset_async(b, 1, 10, 1, 0, NULL));
    EXPECT(OP(memset_async), NULL, host, b, 1, 10);
    CALL(ompx_target_fill(a, "abc", 3, 30, 0));
    EXPECT(OP(memset), NULL, host, a, 0, 30);
    CALL(ompx_target_fill_async(a, "abc", 3, 33, 0, 0, NULL));
    EXPECT(OP(memset_async), NULL, host, a, 0, 33);
    CALL(ompx_target_fill_rect(a, "abcd", 4, 2, volume, from_corner, from_shape, 0));
    EXPECT(OP(memset), NULL, host, a + 8, 0, 24);

    void *const starts[] = {a + 100, a + 50, a};
    const size_t sizes[] = {10, 0, 20};
    CALL(ompx_target_fill_batch(starts, sizes, 3, "ab", 2, 0));
    EXPECT(OP(memset), NULL, host, a + 100, 0, 10);
    EXPECT(OP(memset), NULL, host, a, 0, 20);

    char *large;
    CALL(large = omp_target_alloc(256 << 20, 0));
    EXPECT(OP(alloc), NULL, host, large, 0, 256 << 20);
    CALL(omp_target_memset(large, 1, 256 << 20, 0));
    EXPECT(OP(memset), NULL, host, large, 0, 256 << 20);
}

static void copies(void) {
    CALL(omp_target_memcpy(a, array, 10, 1, 2, 0, host));
    EXPECT(strict ? OP(transfer) : OP(transfer_to_device), array + 2, host, a + 1, 0, 10);
    CALL(omp_target_memcpy(array, a, 11, 0, 0, -1, 0));
    EXPECT(strict ? OP(transfer) : OP(transfer_from_device), a, 0, array, host, 11);
    CALL(omp_target_memcpy(b, a, 12, 0, 0, 1, 0));
    EXPECT(strict ? OP(transfer) : OP(transfer_from_device), a, 0, b, 1, 12);
    CALL(omp_target_memcpy_async(a, array, 13, 0, 0, 0, host, 0, NULL));
    EXPECT(strict ? OP(transfer_async) : OP(transfer_to_device_async), array, host, a, 0, 13);
    CALL(omp_target_memcpy_rect(a, array, 4, 2, volume, to_corner, from_corner, to_shape, from_shape, 0, host));
    EXPECT(strict ? OP(transfer_rect) : OP(transfer_to_device), array, host, a, 0, 24);
    CALL(omp_target_memcpy_rect_async(b, a, 4, 2, volume, to_corner, from_corner, to_shape, from_shape, 1, 0, 0, NULL));
    EXPECT(strict ? OP(transfer_rect_async) : OP(transfer_from_device_async), a, 0, b, 1, 24);
}

static void mappings_and_silence(void) {
    CALL(omp_target_associate_ptr(array, a, 16, 8, 0));
    EXPECT(OP(associate), array, host, a + 8, 0, 16);
    CALL(CHECK(omp_target_is_present(array, 0) && omp_get_mapped_ptr(array, 0) == a + 8));
    CALL(omp_target_disassociate_ptr(array, 0));
    EXPECT(OP(disassociate), array, host, a + 8, 0, 16);
    CALL(CHECK(!omp_target_memset(a, 0, 257, 0) && omp_target_memcpy(a, array, 8, 255, 0, 0, host) != 0));
    CALL(CHECK(omp_target_memset(a, 0, 0, 0) && omp_target_memcpy(a, array, 0, 0, 0, 0, host) == 0));
    CALL(omp_target_free(omp_target_alloc(0, 0), 0));
}

int main(void) {
    allocations();
    fills();
    copies();
    mappings_and_silence();
    CHECK(checked == count);
    return 0;
}
