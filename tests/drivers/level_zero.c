// A Level Zero driver for tests, which the real loader opens through ZE_ENABLE_ALT_DRIVERS.
//
// It is as awkward as the specification allows. The host cannot touch device memory. Commands run
// only when the host waits, and those between two barriers run backwards. A broken rule aborts.
//
// Its two GPUs reach each other. The first has a compute engine that fills with up to 128 bytes;
// the second has only a copy engine, which fills with up to 16.
#define _GNU_SOURCE
#include "level_zero_control.h"
#include <level_zero/ze_ddi.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { DEVICES = 2, TIMESTAMP_BITS = 36 };
#define MEMORY (16ull << 30)
#define LARGEST_PLAIN_ALLOCATION ((4ull << 30) - 8192)
// Host memory that a command reads is compared, up to this much, with what it held when queued.
#define WATCHED_BYTES 4096

struct _ze_driver_handle_t {
    int unused;
} driver;
struct _ze_context_handle_t {
    int unused;
};
struct _ze_device_handle_t {
    size_t used;
} devices[DEVICES];
struct _ze_event_pool_handle_t {
    bool host_visible;
    int events;
};
struct _ze_event_handle_t {
    ze_event_pool_handle_t pool;
    ze_command_list_handle_t signaller;
    bool signalled;
};

typedef struct {
    char *address, *bytes; // they differ for device memory, whose address is inaccessible
    size_t size;
    ze_memory_type_t type;
    ze_device_handle_t device;
} Allocation;

typedef struct {
    enum { COPY, FILL, TIMESTAMP, BARRIER } kind;
    char *to;
    const char *from;
    size_t width, rows, slices, to_pitch[2], from_pitch[2], pattern_size, watched_size;
    char *watched;
    ze_event_handle_t signal;
} Command;

struct _ze_command_list_handle_t {
    size_t longest_pattern, count, capacity;
    Command *commands;
};

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static Allocation *table;
static size_t table_count;

static Allocation find(const void *pointer) {
    Allocation found = {0};
    pthread_mutex_lock(&table_lock);
    for (size_t i = 0; i < table_count && !found.size; i++)
        if ((uintptr_t)pointer - (uintptr_t)table[i].address < table[i].size)
            found = table[i];
    pthread_mutex_unlock(&table_lock);
    return found;
}

// Where the bytes of a range really are.
static char *resolve(const void *pointer, size_t size) {
    Allocation in = find(pointer);
    if (!in.size)
        return (char *)pointer;
    size_t offset = (const char *)pointer - in.address;
    REQUIRE(size <= in.size - offset, "a command stays within its allocation");
    return in.bytes + offset;
}

static ze_result_t init(ze_init_flags_t flags) {
    (void)flags;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t driver_get(uint32_t *count, ze_driver_handle_t *drivers) {
    if (drivers && *count)
        *drivers = &driver;
    *count = 1;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t device_get(ze_driver_handle_t owner, uint32_t *count, ze_device_handle_t *to) {
    ENTER;
    REQUIRE(owner == &driver && (!to || *count == DEVICES), "devices are counted before they are listed");
    for (int i = 0; to && i < DEVICES; i++)
        to[i] = &devices[i];
    *count = DEVICES;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t device_properties(ze_device_handle_t device, ze_device_properties_t *to) {
    ENTER;
    REQUIRE(to->stype == ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2, "the timer's resolution is asked for in ticks");
    *to = (ze_device_properties_t){.stype = to->stype,
                                   .type = ZE_DEVICE_TYPE_GPU,
                                   .vendorId = 0x8086,
                                   .maxMemAllocSize = LARGEST_PLAIN_ALLOCATION,
                                   .timerResolution = 100000000,
                                   .timestampValidBits = TIMESTAMP_BITS,
                                   .uuid = {{0x7e, 0x57, [15] = device - devices}},
                                   .name = "Level Zero test driver"};
    return ZE_RESULT_SUCCESS;
}

static ze_result_t memory_properties(ze_device_handle_t device, uint32_t *count, ze_device_memory_properties_t *to) {
    ENTER;
    (void)device;
    if (to) {
        REQUIRE(to->stype == ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES, "a structure has its stype");
        to->totalSize = MEMORY;
    }
    *count = 1;
    return ZE_RESULT_SUCCESS;
}

static const ze_command_queue_group_properties_t groups[] = {
    {.flags = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY, .maxMemoryFillPatternSize = 16, .numQueues = 1},
    {.flags = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY | ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE,
     .maxMemoryFillPatternSize = 128,
     .numQueues = 1},
};

static uint32_t group_count(ze_device_handle_t device) {
    return device == devices ? 2 : 1;
}

static ze_result_t queue_groups(ze_device_handle_t device, uint32_t *count, ze_command_queue_group_properties_t *to) {
    ENTER;
    *count = group_count(device);
    for (uint32_t i = 0; to && i < *count; i++) {
        REQUIRE(to[i].stype == ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES, "a structure has its stype");
        to[i] = groups[i];
    }
    return ZE_RESULT_SUCCESS;
}

static ze_result_t pci_properties(ze_device_handle_t device, ze_pci_ext_properties_t *to) {
    ENTER;
    to->address = (ze_pci_address_ext_t){.domain = 0x7e57, .bus = 1 + (device - devices)};
    return ZE_RESULT_SUCCESS;
}

static ze_result_t can_access_peer(ze_device_handle_t device, ze_device_handle_t peer, ze_bool_t *value) {
    ENTER;
    *value = device != peer;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t context_create(ze_driver_handle_t owner, const ze_context_desc_t *desc, ze_context_handle_t *to) {
    ENTER;
    REQUIRE(owner == &driver && desc->stype == ZE_STRUCTURE_TYPE_CONTEXT_DESC, "a structure has its stype");
    *to = new_object(sizeof **to);
    return ZE_RESULT_SUCCESS;
}

static char *map(size_t size, int protection) {
    char *pages = mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(pages != MAP_FAILED, "the machine has address space left");
    return pages;
}

static ze_result_t allocate(ze_memory_type_t type, const void *next, size_t size, size_t alignment,
                            ze_device_handle_t device, void **to) {
    const ze_relaxed_allocation_limits_exp_desc_t *limits = next;
    bool relaxed = limits && limits->stype == ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC &&
                   limits->flags == ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE;
    REQUIRE(size > 0 && alignment <= 4096, "an allocation has a size and a modest alignment");
    if (size > MEMORY || (size > LARGEST_PLAIN_ALLOCATION && !relaxed))
        return ZE_RESULT_ERROR_UNSUPPORTED_SIZE;
    pthread_mutex_lock(&table_lock);
    bool fits = !device || device->used + size <= MEMORY;
    if (fits) {
        char *bytes = map(size, PROT_READ | PROT_WRITE);
        *to = type == ZE_MEMORY_TYPE_DEVICE ? map(size, PROT_NONE) : bytes;
        table = realloc(table, (table_count + 1) * sizeof *table);
        table[table_count++] = (Allocation){*to, bytes, size, type, device};
        if (device)
            device->used += size;
        test_driver_counts.allocations++;
        test_driver_counts.relaxed_allocations += relaxed;
    }
    pthread_mutex_unlock(&table_lock);
    return fits ? ZE_RESULT_SUCCESS : ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
}

static ze_result_t alloc_device(ze_context_handle_t context, const ze_device_mem_alloc_desc_t *desc, size_t size,
                                size_t alignment, ze_device_handle_t device, void **to) {
    ENTER;
    REQUIRE(context && desc->stype == ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC, "a structure has its stype");
    return allocate(ZE_MEMORY_TYPE_DEVICE, desc->pNext, size, alignment, device, to);
}

static ze_result_t alloc_host(ze_context_handle_t context, const ze_host_mem_alloc_desc_t *desc, size_t size,
                              size_t alignment, void **to) {
    ENTER;
    REQUIRE(context && desc->stype == ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC, "a structure has its stype");
    return allocate(ZE_MEMORY_TYPE_HOST, desc->pNext, size, alignment, NULL, to);
}

static ze_result_t alloc_shared(ze_context_handle_t context, const ze_device_mem_alloc_desc_t *desc,
                                const ze_host_mem_alloc_desc_t *host, size_t size, size_t alignment,
                                ze_device_handle_t device, void **to) {
    ENTER;
    REQUIRE(context && host->stype == ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC, "a structure has its stype");
    return allocate(ZE_MEMORY_TYPE_SHARED, desc->pNext, size, alignment, device, to);
}

static ze_result_t mem_free(ze_context_handle_t context, void *pointer) {
    ENTER;
    pthread_mutex_lock(&table_lock);
    size_t i = 0;
    while (i < table_count && table[i].address != pointer)
        i++;
    REQUIRE(context && i < table_count, "only an allocation is freed, and once");
    Allocation gone = table[i];
    table[i] = table[--table_count];
    if (gone.device)
        gone.device->used -= gone.size;
    pthread_mutex_unlock(&table_lock);
    munmap(gone.address, gone.size);
    if (gone.bytes != gone.address)
        munmap(gone.bytes, gone.size);
    test_driver_counts.allocations--;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t alloc_properties(ze_context_handle_t context, const void *pointer,
                                    ze_memory_allocation_properties_t *to, ze_device_handle_t *device) {
    ENTER;
    REQUIRE(context && to->stype == ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES, "a structure has its stype");
    Allocation in = find(pointer);
    to->type = in.type;
    if (device)
        *device = in.device;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t address_range(ze_context_handle_t context, const void *pointer, void **base, size_t *size) {
    ENTER;
    Allocation in = find(pointer);
    *base = in.address;
    *size = in.size;
    return context && in.size ? ZE_RESULT_SUCCESS : ZE_RESULT_ERROR_UNKNOWN;
}

static ze_result_t list_create(ze_context_handle_t context, ze_device_handle_t device,
                               const ze_command_queue_desc_t *desc, ze_command_list_handle_t *to) {
    ENTER;
    REQUIRE(context && desc->stype == ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC, "a structure has its stype");
    REQUIRE(desc->ordinal < group_count(device) && desc->index == 0, "a list is of an engine that exists");
    REQUIRE(desc->mode == ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS && !desc->flags, "only unordered lists are modelled");
    *to = new_object(sizeof **to);
    (*to)->longest_pattern = groups[desc->ordinal].maxMemoryFillPatternSize;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t list_destroy(ze_command_list_handle_t list) {
    REQUIRE(list->count == 0 || test_driver_counts.failures > 1, "a list is idle when it is destroyed");
    test_driver_counts.pending -= list->count;
    for (size_t i = 0; i < list->count; i++)
        free(list->commands[i].watched);
    free(list->commands);
    return delete_object(list);
}

static ze_result_t append(ze_command_list_handle_t list, Command command, ze_event_handle_t signal, uint32_t waits) {
    REQUIRE(!waits && (!signal || command.kind == BARRIER), "only barriers with a signal are modelled");
    if (command.watched_size) {
        command.watched_size = command.watched_size < WATCHED_BYTES ? command.watched_size : WATCHED_BYTES;
        command.watched = memcpy(malloc(command.watched_size), command.from, command.watched_size);
    }
    if ((command.signal = signal)) {
        REQUIRE(!signal->signalled && !signal->signaller, "an event is reset before it is signalled again");
        signal->signaller = list;
    }
    if (list->count == list->capacity)
        list->commands = realloc(list->commands, (list->capacity = 2 * list->count + 8) * sizeof command);
    list->commands[list->count++] = command;
    test_driver_counts.pending++;
    test_driver_counts.commands++;
    return ZE_RESULT_SUCCESS;
}

static size_t span(const Command *box, const size_t pitch[2]) {
    return box->width + (box->rows - 1) * pitch[0] + (box->slices - 1) * pitch[1];
}

static ze_result_t append_copy(ze_command_list_handle_t list, void *to, const void *from, size_t size,
                               ze_event_handle_t signal, uint32_t waits, ze_event_handle_t *events) {
    ENTER;
    (void)events;
    REQUIRE(size > 0 && ((char *)to + size <= (char *)from || (char *)from + size <= (char *)to),
            "a copy's sides are apart");
    Command copy = {COPY, to, from, size, 1, 1, .watched_size = find(from).size ? 0 : size};
    test_driver_counts.uploaded_bytes += copy.watched_size;
    return append(list, copy, signal, waits);
}

static ze_result_t append_region(ze_command_list_handle_t list, void *to, const ze_copy_region_t *box, uint32_t to_row,
                                 uint32_t to_slice, const void *from, const ze_copy_region_t *from_box,
                                 uint32_t from_row, uint32_t from_slice, ze_event_handle_t signal, uint32_t waits,
                                 ze_event_handle_t *events) {
    ENTER;
    (void)events;
    REQUIRE(!memcmp(box, from_box, sizeof *box) && !(box->originX | box->originY | box->originZ), "regions match");
    REQUIRE(box->width && box->height && box->depth, "a region is not empty");
    Command copy = {
        COPY, to, from, box->width, box->height, box->depth, {to_row, to_slice}, .from_pitch = {from_row, from_slice}};
    for (int side = 0; side < 2; side++) {
        const size_t *pitch = side ? copy.to_pitch : copy.from_pitch;
        REQUIRE(pitch[0] >= copy.width && pitch[1] >= pitch[0] * copy.rows, "pitches hold rows and slices");
        REQUIRE(span(&copy, pitch) <= UINT32_MAX, "offsets within a region have 32 bits");
    }
    return append(list, copy, signal, waits);
}

static ze_result_t append_fill(ze_command_list_handle_t list, void *to, const void *pattern, size_t pattern_size,
                               size_t size, ze_event_handle_t signal, uint32_t waits, ze_event_handle_t *events) {
    ENTER;
    (void)events;
    REQUIRE(pattern_size && !(pattern_size & (pattern_size - 1)), "a pattern's size is a power of two");
    REQUIRE(pattern_size <= list->longest_pattern, "a pattern is within the queue group's limit");
    REQUIRE(size && size % pattern_size == 0 && (uintptr_t)to % pattern_size == 0, "a fill is of aligned patterns");
    REQUIRE(find(to).size, "a fill is of the driver's memory");
    // Intel's driver keeps 32 bits of the size, or of a quarter of it, and says nothing.
    size = pattern_size == 2 ? (uint32_t)size : size % (4ull << 32);
    Command fill = {FILL, to, pattern, size, 1, 1, .pattern_size = pattern_size, .watched_size = pattern_size};
    test_driver_counts.fills++;
    return append(list, fill, signal, waits);
}

static ze_result_t append_timestamp(ze_command_list_handle_t list, uint64_t *to, ze_event_handle_t signal,
                                    uint32_t waits, ze_event_handle_t *events) {
    ENTER;
    (void)events;
    REQUIRE(find(to).size && (uintptr_t)to % 8 == 0, "a timestamp goes to the driver's memory, aligned");
    return append(list, (Command){TIMESTAMP, (char *)to, .width = 8, 1, 1}, signal, waits);
}

static ze_result_t append_barrier(ze_command_list_handle_t list, ze_event_handle_t signal, uint32_t waits,
                                  ze_event_handle_t *events) {
    ENTER;
    (void)events;
    return append(list, (Command){.kind = BARRIER}, signal, waits);
}

static void execute(const Command *command) {
    REQUIRE(!command->watched || !memcmp(command->watched, command->from, command->watched_size),
            "a pattern or source in host memory stays as it is until the command has run");
    free(command->watched);
    char *to = resolve(command->to, span(command, command->to_pitch));
    if (command->kind == TIMESTAMP) {
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        // The bits that do not count are rubbish.
        *(uint64_t *)to = (now.tv_sec * 100000000ull + now.tv_nsec / 10) ^ (uint64_t)now.tv_nsec << TIMESTAMP_BITS;
    } else if (command->kind == FILL) {
        memcpy(to, command->from, command->pattern_size);
        for (size_t done = command->pattern_size, step; done < command->width; done += step) {
            step = done < 65536 ? done : 65536;
            memcpy(to + done, to, step < command->width - done ? step : command->width - done);
        }
    } else {
        const char *from = resolve(command->from, span(command, command->from_pitch));
        for (size_t z = 0; z < command->slices; z++)
            for (size_t y = 0; y < command->rows; y++)
                memcpy(to + y * command->to_pitch[0] + z * command->to_pitch[1],
                       from + y * command->from_pitch[0] + z * command->from_pitch[1], command->width);
    }
}

static ze_result_t event_wait(ze_event_handle_t event, uint64_t timeout) {
    ENTER;
    REQUIRE(timeout == UINT64_MAX && event->pool->host_visible, "the host waits to the end, for an event that it sees");
    REQUIRE(event->signalled || event->signaller, "an event that is waited for will be signalled");
    ze_command_list_handle_t list = event->signaller;
    if (event->signalled)
        return ZE_RESULT_SUCCESS;
    REQUIRE(list->commands[list->count - 1].signal == event, "only a wait for the last command is modelled");
    for (size_t first = 0, barrier = 0; barrier < list->count; barrier++) {
        if (list->commands[barrier].kind != BARRIER)
            continue;
        for (size_t i = barrier; i > first; i--)
            execute(&list->commands[i - 1]);
        first = barrier + 1;
    }
    test_driver_counts.pending -= list->count;
    test_driver_counts.waits++;
    list->count = 0;
    *event = (struct _ze_event_handle_t){event->pool, NULL, true};
    return ZE_RESULT_SUCCESS;
}

static ze_result_t event_reset(ze_event_handle_t event) {
    ENTER;
    REQUIRE(!event->signaller, "an event is not reset while a command is to signal it");
    event->signalled = false;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t pool_create(ze_context_handle_t context, const ze_event_pool_desc_t *desc, uint32_t count,
                               ze_device_handle_t *of, ze_event_pool_handle_t *to) {
    ENTER;
    REQUIRE(context && desc->stype == ZE_STRUCTURE_TYPE_EVENT_POOL_DESC && (of || !count), "a structure has its stype");
    *to = new_object(sizeof **to);
    (*to)->host_visible = desc->flags & ZE_EVENT_POOL_FLAG_HOST_VISIBLE;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t pool_destroy(ze_event_pool_handle_t pool) {
    REQUIRE(pool->events == 0, "a pool is destroyed after its events");
    return delete_object(pool);
}

static ze_result_t event_create(ze_event_pool_handle_t pool, const ze_event_desc_t *desc, ze_event_handle_t *to) {
    ENTER;
    REQUIRE(desc->signal & ZE_EVENT_SCOPE_FLAG_HOST, "an event flushes the device's caches for the host");
    *to = new_object(sizeof **to);
    (*to)->pool = pool;
    pool->events++;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t event_destroy(ze_event_handle_t event) {
    event->pool->events--;
    return delete_object(event);
}

#include "level_zero_tables.h"
