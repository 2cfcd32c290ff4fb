/* An offload device for GCC 12's libgomp, built as its NVIDIA plugin. It runs no regions.
 * Its addresses are not the host's, so whatever does not go through libgomp crashes. */
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static size_t uploaded, copies;

static void *flipped(const void *address) {
    return (void *)((uintptr_t)address ^ (uintptr_t)1 << 55);
}

unsigned GOMP_OFFLOAD_version(void) {
    return 1;
}
const char *GOMP_OFFLOAD_get_name(void) {
    return "nvptx";
}
unsigned GOMP_OFFLOAD_get_caps(void) {
    return 4; /* OpenMP 4.0 */
}
int GOMP_OFFLOAD_get_type(void) {
    return 5; /* NVIDIA PTX */
}
int GOMP_OFFLOAD_get_num_devices(void) {
    return 2;
}
bool GOMP_OFFLOAD_init_device(void) {
    return true;
}
int GOMP_OFFLOAD_load_image(void) {
    abort();
}
bool GOMP_OFFLOAD_unload_image(void) {
    abort();
}
void GOMP_OFFLOAD_run(void) {
    abort();
}

bool GOMP_OFFLOAD_fini_device(void) {
    fprintf(stderr, "test device: %zu bytes uploaded, %zu copies\n", uploaded, copies);
    return true;
}

void *GOMP_OFFLOAD_alloc(int device, size_t size) {
    (void)device;
    void *block = calloc(1, size);
    return block ? flipped(block) : NULL;
}

bool GOMP_OFFLOAD_free(int device, void *block) {
    (void)device;
    free(flipped(block));
    return true;
}

bool GOMP_OFFLOAD_dev2host(int device, void *to, const void *from, size_t size) {
    (void)device;
    return memcpy(to, flipped(from), size);
}

bool GOMP_OFFLOAD_host2dev(int device, void *to, const void *from, size_t size) {
    (void)device;
    uploaded += size;
    return memcpy(flipped(to), from, size);
}

bool GOMP_OFFLOAD_dev2dev(int device, void *to, const void *from, size_t size) {
    (void)device;
    copies++;
    return memcpy(flipped(to), flipped(from), size);
}
