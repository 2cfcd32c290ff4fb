/* Stands for GCC 16's libgomp with two devices, since the packaged one is built without any. The devices share the
 * host's memory, and its directives do nothing. */
#include <stdlib.h>
#include <string.h>

enum { DEVICES = 2, DEFAULT_DEVICE = -5 };

static int default_device;

int omp_get_num_devices(void) {
    return DEVICES;
}

int omp_get_initial_device(void) {
    return DEVICES;
}

int omp_get_default_device(void) {
    return default_device;
}

void omp_set_default_device(int device) {
    if (device != DEFAULT_DEVICE)
        default_device = device;
}

void *omp_target_alloc(size_t size) {
    return malloc(size);
}

void omp_target_free(void *block) {
    free(block);
}

void *omp_target_memset(void *to, int value, size_t size) {
    return memset(to, value, size);
}

int omp_target_memcpy(char *to, const char *from, size_t size, size_t to_offset, size_t from_offset) {
    return !memcpy(to + to_offset, from + from_offset, size);
}

static long nothing(void) {
    return 0;
}

#define DOES_NOTHING(name) long name(void) __attribute__((alias("nothing")))
DOES_NOTHING(omp_target_memcpy_rect);
DOES_NOTHING(omp_target_associate_ptr);
DOES_NOTHING(omp_target_disassociate_ptr);
DOES_NOTHING(omp_target_is_present);
DOES_NOTHING(omp_get_mapped_ptr);
DOES_NOTHING(omp_fulfill_event);
DOES_NOTHING(GOMP_target_data_ext);
DOES_NOTHING(GOMP_target_end_data);
DOES_NOTHING(GOMP_target_ext);
DOES_NOTHING(GOMP_PLUGIN_fatal);
