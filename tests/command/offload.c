/* A stand-in for liboffload, compiled against its header, with a device whose memory is the host's.
 * Like the real one it fills only when waited for, and has a virtual host device that takes no queue.
 * FAULT=short, long or error makes it misbehave. */
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include <OffloadAPI.h>

struct ol_platform_impl_t {
    ol_platform_backend_t backend;
};

struct ol_device_impl_t {
    ol_device_type_t type;
    struct ol_platform_impl_t platform;
};

struct ol_queue_impl_t {
    char *to;
    const char *pattern;
    size_t period, bytes;
};

static struct ol_device_impl_t devices[] = {{OL_DEVICE_TYPE_GPU, {OL_PLATFORM_BACKEND_CUDA}},
                                            {OL_DEVICE_TYPE_HOST, {OL_PLATFORM_BACKEND_HOST}},
                                            {OL_DEVICE_TYPE_CPU, {OL_PLATFORM_BACKEND_HOST}}};
static const ol_error_struct_t misuse = {OL_ERRC_INVALID_ARGUMENT, "misuse"}, fault = {OL_ERRC_UNKNOWN, "injected"};
static bool started;

static bool is_fault(const char *name) {
    return getenv("FAULT") && !strcmp(getenv("FAULT"), name);
}

static ol_result_t answer(void *to, size_t room, const void *value, size_t size) {
    if (room != size)
        return &misuse;
    memcpy(to, value, size);
    return NULL;
}

ol_result_t olInit() {
    started = true;
    return NULL;
}

ol_result_t olIterateDevices(ol_device_iterate_cb_t visit, void *data) {
    for (size_t i = 0; started && i < sizeof devices / sizeof *devices && visit(&devices[i], data); i++)
        continue;
    return started ? NULL : &misuse;
}

ol_result_t olGetDeviceInfo(ol_device_handle_t device, ol_device_info_t name, size_t size, void *value) {
    ol_platform_handle_t platform = &device->platform;
    if (name == OL_DEVICE_INFO_TYPE)
        return answer(value, size, &device->type, sizeof device->type);
    return name == OL_DEVICE_INFO_PLATFORM ? answer(value, size, &platform, sizeof platform) : &misuse;
}

ol_result_t olGetPlatformInfo(ol_platform_handle_t platform, ol_platform_info_t name, size_t size, void *value) {
    return name == OL_PLATFORM_INFO_BACKEND ? answer(value, size, &platform->backend, sizeof platform->backend)
                                            : &misuse;
}

ol_result_t olCreateQueue(ol_device_handle_t device, ol_queue_handle_t *queue) {
    static struct ol_queue_impl_t only;
    *queue = &only;
    return device->type == OL_DEVICE_TYPE_CPU ? NULL : &misuse;
}

ol_result_t olMemFill(ol_queue_handle_t queue, void *to, size_t period, const void *pattern, size_t bytes) {
    *queue = (struct ol_queue_impl_t){to, pattern, period, bytes + is_fault("long") - is_fault("short")};
    return is_fault("error") ? &fault : bytes % period ? &misuse : NULL;
}

ol_result_t olSyncQueue(ol_queue_handle_t queue) {
    for (size_t i = 0; i < queue->bytes; i++)
        queue->to[i] = queue->pattern[i % queue->period];
    return NULL;
}
