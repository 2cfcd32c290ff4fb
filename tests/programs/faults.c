/* Calls that other runtimes get wrong, with the right results. There are two host-backed devices. */
#include "scenarios.h"

/* Fills `count` patterns at `offset`, and checks them and their neighbours. */
static void exact(void *(*allocate)(size_t, int), size_t offset, const void *pattern, size_t size, size_t count) {
    unsigned char *block = allocate(256, 0), *end = block + offset + size * count;
    CHECK(omp_target_memset(block, 0xee, 256, 0));
    CHECK(ompx_target_fill(block + offset, pattern, size, size * count, 0) == 0);
    CHECK(repeats(block + offset, size * count, pattern, size, 0));
    CHECK(holds(block, offset, 0xee, 0) && holds(end, block + 256 - end, 0xee, 0));
    omp_target_free(block, 0);
}

SCENARIO(patterns_repeat_exactly_from_their_first_byte) {
    const char *text = "0123456789abcdefghijklmnopqrstuv";
    exact(omp_target_alloc, 0, "\1\2\3\4\5", 5, 3);
    exact(omp_target_alloc, 0, text, 12, 5);
    exact(omp_target_alloc, 16, text, 32, 4);
    exact(omp_target_alloc, 2, &(uint16_t){0xBEEF}, 2, 31);
    exact(omp_target_alloc, 1, text, 4, 17);
    exact(omp_target_alloc, 0, text, 29, 1);
    exact(ompx_target_alloc_pinned, 0, &(uint32_t){0x12345678}, 4, 16);
    exact(ompx_target_alloc_shared, 0, &(uint32_t){0x12345678}, 4, 16);
}

SCENARIO(a_pattern_may_lie_in_what_it_fills) {
    char text[] = "..abc.......";
    CHECK(ompx_target_fill(text, text + 2, 3, 12, HOST) == 0 && !strcmp(text, "abcabcabcabc"));
}

SCENARIO(partial_and_empty_patterns_are_refused) {
    unsigned char *block = filled(64, 7, 0);
    REFUSED(ompx_target_fill, (block, "abc", 3, 64, 0), "64 bytes are not a whole number of 3-byte patterns");
    REFUSED(ompx_target_fill, (block, "abc", 0, 64, 0), "the pattern is empty");
    REFUSED(ompx_target_fill, (block, "abc", SIZE_MAX, 64, 0), "whole number");
    CHECK(holds(block, 64, 7, 0));
}

SCENARIO(a_memset_takes_no_memory_of_its_own) {
    struct rusage before, after;
    works(0, 100);
    getrusage(RUSAGE_SELF, &before);
    CHECK(holds(filled(256 * MIB, 1, 0), 256 * MIB, 1, 0));
    getrusage(RUSAGE_SELF, &after);
    CHECK(after.ru_maxrss - before.ru_maxrss < (256 + 8) * 1024);
}

SCENARIO(a_memset_works_with_memory_nearly_used_up) {
    unsigned char *block = omp_target_alloc(1536 * MIB, 0);
    leave_room_for(0);
    CHECK(omp_target_memset(block, 9, 1536 * MIB, 0) && holds(block, 1536 * MIB, 9, 0));
}

static void *reads_threes(void *block) {
    CHECK(holds(block, 9 * MIB, 3, 0));
    return NULL;
}

SCENARIO(another_thread_reads_a_memset_at_once) {
    pthread_join(start(reads_threes, (intptr_t)filled(9 * MIB, 3, 0)), NULL);
}

SCENARIO(strides_past_32_bits_are_exact) {
    size_t pitch = ((size_t)1 << 32) + 5;
    char *sparse = mmap(NULL, pitch + 9, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    unsigned char *block = omp_target_alloc(6, 0);
    const size_t *volume = SIZES(2, 3), *offsets = SIZES(0, 1), *array = SIZES(2, pitch);
    CHECK(sparse != MAP_FAILED && ompx_target_fill_rect(sparse, "x", 1, 2, volume, offsets, array, HOST) == 0);
    CHECK(!memcmp(sparse, "\0xxx\0\0\0\0\0", 9) && !memcmp(sparse + pitch, sparse, 9));
    sparse[pitch + 2] = 'y';
    CHECK(omp_target_memcpy_rect(block, sparse, 1, 2, volume, SIZES(0, 0), offsets, volume, array, 0, HOST) == 0);
    CHECK(repeats(block, 6, "xxxxyx", 6, 0));
}

SCENARIO(a_million_rows_of_one_byte_are_copied) {
    unsigned char *to = filled(3000000, 'a', 0), *from = filled(1000000, 'b', 1);
    const size_t *column = SIZES(1000000, 1);
    CHECK(omp_target_memcpy_rect(to, from, 1, 2, column, SIZES(0, 1), SIZES(0, 0), SIZES(1000000, 3), column, 0, 1) ==
          0);
    CHECK(repeats(to, 3000000, "aba", 3, 0));
}

SCENARIO(no_bytes_need_no_pointer) {
    CHECK(omp_target_memcpy(NULL, NULL, 0, 0, 0, 0, 1) == 0 && omp_target_memset((void *)8, 0, 0, 0) == (void *)8);
    CHECK(omp_target_alloc(0, 0) == NULL);
    omp_target_free(NULL, 0);
    CHECK(!*ompx_target_last_error());
}

SCENARIO(device_minus_one_is_the_host) {
    unsigned char *block = filled(10, 4, -1);
    CHECK(block[9] == 4 && holds(block, 10, 4, omp_get_initial_device()));
    CHECK(omp_target_is_present(block, -1) && omp_get_mapped_ptr(block, -1) == block);
    omp_target_free(block, omp_get_num_devices());
    CHECK(!*ompx_target_last_error());
}

SCENARIO(device_99_is_refused) {
    const char *cause = "there is no device 99: the offload devices are 0 to 1, and the host is 2 or -1";
    unsigned char *block = filled(8, 7, 0), host[8] = {0};
    const size_t *one = SIZES(1), *zero = SIZES(0);
    REFUSED_NULL(omp_target_alloc, (8, 99), cause);
    REFUSED_NULL(omp_target_alloc, (8, INT32_MIN), "there is no device");
    REFUSED_VOID(omp_target_free, (block, 99), cause);
    REFUSED_NULL(omp_target_memset, (block, 0, 8, 99), cause);
    REFUSED(omp_target_memcpy, (block, host, 8, 0, 0, 0, 99), cause);
    REFUSED(omp_target_memcpy_rect, (block, host, 1, 1, one, zero, zero, one, one, 99, HOST), cause);
    REFUSED(omp_target_associate_ptr, (host, block, 8, 0, 99), cause);
    REFUSED(omp_target_disassociate_ptr, (host, 99), cause);
    REFUSED_NULL(omp_get_mapped_ptr, (host, 99), cause);
    REFUSED_NULL(omp_get_uid_from_device, (99), cause);
    CHECK(!omp_target_is_present(host, 99) && !omp_target_is_accessible(block, 8, 99) && !ompx_target_trim(99));
    CHECK(holds(block, 8, 7, 0));
}

SCENARIO(overruns_are_refused) {
    unsigned char *block = filled(100, 7, 0), *next = filled(100, 8, 0), host[101] = {0};
    char overrun[99];
    sprintf(overrun, "100 bytes at offset 1 overrun the 100-byte allocation %p on device 0", (void *)block);
    REFUSED_NULL(omp_target_memset, (block + 1, 0, 100, 0), overrun);
    REFUSED_NULL(omp_target_memset, (block, 0, SIZE_MAX, 0), "18446744073709551615 bytes at offset 0 overrun");
    REFUSED_NULL(omp_target_memset, (host, 0, SIZE_MAX, HOST), "run past");
    REFUSED_NULL(omp_target_memset, (host, 0, (size_t)1 << 46, HOST), "run past");
    REFUSED(omp_target_memcpy, (block, host, 100, 1, 0, 0, HOST), overrun);
    REFUSED(omp_target_memcpy, (host, block, 100, 0, 1, HOST, 0), overrun);
    REFUSED(omp_target_memcpy, (block, next, SIZE_MAX, 0, 0, 0, 0), "overrun");
    REFUSED(omp_target_memcpy, (block, next, 1, SIZE_MAX, 0, 0, 0), "at offset 18446744073709551615 overrun");
    REFUSED(omp_target_memcpy, (block + 1, next, 1, SIZE_MAX, 0, 0, 0), "at offset 18446744073709551616 overrun");
    REFUSED(omp_target_memcpy, (block, host, 1, 0, SIZE_MAX, 0, HOST), "run past");
    REFUSED(omp_target_memcpy, (block, block, 50, 49, 0, 0, 0), "overlap");
    CHECK(holds(block, 100, 7, 0) && holds(next, 100, 8, 0) && holds(host, 101, 0, HOST));
}

SCENARIO(stale_and_foreign_pointers_are_refused) {
    unsigned char *block = filled(100, 7, 0), *stale = filled(100, 8, 0), stack[8] = {0};
    omp_target_free(stale, 0);
    REFUSED_NULL(omp_target_memset, (stale, 0, 1, 0), "already freed");
    REFUSED(omp_target_memcpy, (stack, stale, 1, 0, 0, HOST, 0), "already freed");
    REFUSED_VOID(omp_target_free, (stale, 0), "already freed");
    CHECK(ompx_target_trim(0) > 0);
    REFUSED_NULL(omp_target_memset, (stale, 0, 1, 0), "is not in any allocation on device 0");
    REFUSED_VOID(omp_target_free, (stale, 0), "already freed");
    REFUSED_VOID(omp_target_free, (block + 8, 0), "is 8 bytes into the allocation");
    REFUSED_VOID(omp_target_free, (stack, 0), "was not allocated by ompmem");
    REFUSED_VOID(omp_target_free, (stack, HOST), "was not allocated by ompmem");
    REFUSED_NULL(omp_target_memset, (stack, 1, 8, 0), "is not in any allocation on device 0");
    REFUSED_NULL(omp_target_memset, (block, 0, 1, 1), "belongs to device 0, not to device 1");
    REFUSED_NULL(omp_target_memset, (block, 0, 1, HOST), "belongs to device 0, not to device 2");
    REFUSED_VOID(omp_target_free, (block, 1), "belongs to device 0, not to device 1");
    REFUSED(omp_target_memcpy, (stack, block, 8, 0, 0, 0, HOST), "not in any allocation");
    CHECK(holds(block, 100, 7, 0) && holds(stack, 8, 0, HOST));
}

SCENARIO(bad_rects_are_refused) {
    unsigned char *to = filled(100, 7, 0), *from = filled(100, 8, 0);
    const size_t *volume = SIZES(5, 5), *zero = SIZES(0, 0), *array = SIZES(10, 10),
                 *vast = SIZES(1ul << 32, 1ul << 32);
    REFUSED(omp_target_memcpy_rect, (to, from, 1, 2, volume, SIZES(0, 6), zero, array, array, 0, 0),
            "offset 6 + volume 5 runs past the 10 elements of dimension 1 of the destination");
    REFUSED(omp_target_memcpy_rect, (to, from, 1, 2, volume, zero, SIZES(SIZE_MAX, 0), array, array, 0, 0),
            "the source");
    REFUSED(omp_target_memcpy_rect, (to, from, 1, 2, volume, zero, zero, vast, array, 0, 0), "overflows");
    REFUSED(omp_target_memcpy_rect, (to, from, SIZE_MAX / 2, 2, volume, zero, zero, array, array, 0, 0), "overflows");
    REFUSED(omp_target_memcpy_rect, (to, from, 4, 2, volume, zero, zero, array, array, 0, 0), "overrun");
    REFUSED(omp_target_memcpy_rect, (to, to, 1, 2, volume, zero, SIZES(4, 4), array, array, 0, 0), "overlap");
    REFUSED(omp_target_memcpy_rect, (to, from, 1, 200000, volume, zero, zero, array, array, 0, 0),
            "200000 dimensions were given; 1 to 32 are supported");
    REFUSED(omp_target_memcpy_rect, (to, from, 1, -1, volume, zero, zero, array, array, 0, 0), "-1 dimensions");
    REFUSED(omp_target_memcpy_rect, (to, NULL, 1, 2, volume, zero, zero, array, array, 0, 0), "src is NULL");
    REFUSED(omp_target_memcpy_rect, (to, from, 1, 2, volume, zero, zero, array, NULL, 0, 0), "src_dimensions is NULL");
    REFUSED(ompx_target_fill_rect, (to, "x", 1, 0, volume, zero, array, 0), "0 dimensions");
    REFUSED(ompx_target_fill_batch, ((void *[]){to}, volume, SIZE_MAX, "x", 1, 0), "at most 16777216");
    REFUSED(ompx_target_fill_batch, (NULL, volume, 1, "x", 1, 0), "dsts is NULL");
    CHECK(omp_target_memcpy_rect(NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, 0, HOST) == 32);
    CHECK(holds(to, 100, 7, 0) && holds(from, 100, 8, 0));
}

SCENARIO(bad_async_calls_are_refused_at_the_call) {
    unsigned char *to = filled(8, 7, 0), *from = filled(8, 8, 0);
    const size_t *eight = SIZES(8), *zero = SIZES(0);
    omp_depend_t unread[1] = {0};
    REFUSED_NULL(omp_target_memset_async, (to, 0, 9, 0, 0, NULL), "overrun");
    REFUSED_NULL(omp_target_memset_async, (to, 0, 8, 99, 0, NULL), "no device 99");
    REFUSED_NULL(omp_target_memset_async, (to, 0, 8, 0, 1, NULL), "depobj_list is NULL");
    REFUSED_NULL(omp_target_memset_async, (to, 0, 8, 0, -1, unread), "depobj_count is -1");
    REFUSED(ompx_target_fill_async, (to, "abc", 3, 8, 0, 0, NULL), "whole number");
    REFUSED(ompx_target_fill_async, (to, NULL, 2, 8, 0, 0, NULL), "pattern is NULL");
    REFUSED(ompx_target_fill_async, (to, "ab", 2, 8, 0, 2, NULL), "depobj_list is NULL");
    REFUSED(omp_target_memcpy_async, (to, from, 8, 0, 1, 0, 0, 0, NULL), "overrun");
    REFUSED(omp_target_memcpy_async, (to, from, 8, 0, 0, 0, 0, -5, unread), "negative");
    REFUSED(omp_target_memcpy_rect_async, (to, from, 1, 1, eight, SIZES(1), zero, eight, eight, 0, 0, 0, NULL),
            "runs past");
    REFUSED(omp_target_memcpy_rect_async, (to, from, 1, 1, eight, zero, zero, eight, eight, 0, 0, 1, NULL), "is NULL");
    CHECK(holds(to, 8, 7, 0));
}

SCENARIO(bad_associations_are_refused) {
    unsigned char *block = filled(100, 7, 0), *other = filled(100, 8, 0), host[300] = {0};
    REFUSED(omp_target_associate_ptr, (host, block, 101, 0, 0), "101 bytes at offset 0 overrun the 100-byte");
    CHECK(!omp_target_is_present(host, 0) && omp_target_associate_ptr(host + 100, block, 100, 0, 0) == 0);
    REFUSED(omp_target_associate_ptr, (host + 100, other, 100, 0, 0), "already associated");
    REFUSED(omp_target_associate_ptr, (host + 100, block, 10, 1, 0), "already associated");
    REFUSED(omp_target_associate_ptr, (host + 1, other, 100, 0, 0), "already associated");
    REFUSED(omp_target_associate_ptr, (host + 199, other, 100, 0, 0), "already associated");
    REFUSED(omp_target_associate_ptr, (NULL, other, 100, 0, 0), "host_ptr is NULL");
    CHECK(omp_get_mapped_ptr(host + 199, 0) == block + 99 && !omp_target_is_present(host + 200, 0));
}

SCENARIO(a_free_ends_its_associations) {
    unsigned char *block = filled(100, 7, 0), host[100] = {0};
    CHECK(omp_target_associate_ptr(host, block, 50, 50, 0) == 0 && omp_target_is_present(host, 0));
    omp_target_free(block, 0);
    CHECK(!omp_target_is_present(host, 0) && !omp_get_mapped_ptr(host, 0));
    CHECK(omp_target_associate_ptr(host, filled(100, 8, 0), 100, 0, 0) == 0);
}
