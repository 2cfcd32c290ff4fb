/* random SEED: makes up a valid program of directives, routines, tasks and threads, and runs it as it goes.
 *
 * What it prints depends on the seed, on the number of devices and on every byte that it has moved,
 * and on nothing else. On NVIDIA's GPUs and their test driver it also calls the driver, as a library would. Each thread
 * or task has a world of its own, so none races with another. */
#include "driver.h"
#include <pthread.h>

enum { SLOTS = 6, WORLDS = 3, STEPS = 120, LARGE_STEPS = 2, RANKS = 4 };

/* The loops of regions, and the devices that run them. LLVM 19 fails on teams that the host runs in a parallel region.
 */
#ifdef ON_GPU
#define LOOP teams distribute parallel for
#define SUMMED LOOP reduction(+ : sum)
#define RUNS_REGIONS(device) ((device) != HOST)
#else
#define LOOP
#define SUMMED
#define RUNS_REGIONS(device) 1
#endif

/* Bytes that the routines can name: `size` of them, at `offset` from `base`. */
typedef struct {
    byte *base;
    size_t offset, size;
    int device;
} Area;

/* A host array, and the area that it has on a device. */
typedef struct {
    enum { EMPTY, MAPPED, ALLOCATED, ASSOCIATED } state;
    byte *array;
    /* The section of the array that is mapped. */
    size_t size, first;
    Area area;
} Slot;

typedef struct {
    uint64_t random;
    /* libomp's helper threads do not bear tasks from threads that it did not start. */
    int may_defer;
    /* Whether no other world is running, so that it knows how much memory is free. */
    int is_alone;
    Slot slots[SLOTS];
    FILE *log;
    char *text;
    size_t length;
} World;

static size_t below(World *world, size_t limit) {
    world->random = world->random * 6364136223846793005u + 1442695040888963407u;
    return (size_t)(world->random >> 24) % limit;
}

static byte *start_of(Area area) {
    return (byte *)((uintptr_t)area.base + area.offset);
}

static Area part_of(World *world, Area area, size_t size) {
    size_t skipped = below(world, area.size - size + 1);
    area.size = size;
    /* The way there goes into the pointer or into the offset. */
    if (below(world, 2))
        area.offset += skipped;
    else
        area.base = start_of(area) + skipped, area.offset = 0;
    return area;
}

static Area any_part(World *world, Area area) {
    return part_of(world, area, below(world, 3) ? 1 + below(world, area.size) : area.size);
}

static Area either_side(World *world, Slot *slot) {
    return slot->state != EMPTY && below(world, 3) ? slot->area : (Area){slot->array, 0, slot->size, HOST};
}

static void copy(Area to, Area from) {
    CHECK(omp_target_memcpy(to.base, from.base, to.size, to.offset, from.offset, to.device, from.device) == 0);
}

/* By words, because the program would spend half of its time here. */
static unsigned sum_on_the_host(Area area) {
    size_t count = area.size / 8 + 1;
    uint64_t *words = malloc(8 * count), sum = 0;
    words[count - 1] = 0;
    copy((Area){(byte *)words, 0, area.size, HOST}, area);
    for (size_t i = 0; i < count; i++)
        sum = (sum ^ sum >> 32 ^ words[i]) * 0x9e3779b97f4a7c15u;
    free(words);
    return (unsigned)(sum ^ sum >> 32);
}

static unsigned sum_in_a_region(Area area) {
#ifndef NO_REGIONS
    if (RUNS_REGIONS(area.device)) {
        unsigned sum = 0;
        byte *bytes = start_of(area);
        size_t size = area.size;
#pragma omp target SUMMED device(area.device) is_device_ptr(bytes) map(tofrom : sum)
        for (size_t i = 0; i < size; i++)
            sum += bytes[i] * (unsigned)(i % 8191 + 1);
        return sum;
    }
#endif
    return sum_on_the_host(area);
}

static void scramble(Area area, byte key) {
    size_t size = area.size;
#ifndef NO_REGIONS
    if (RUNS_REGIONS(area.device)) {
        byte *bytes = start_of(area);
#pragma omp target LOOP device(area.device) is_device_ptr(bytes)
        for (size_t i = 0; i < size; i++)
            bytes[i] = (byte)(bytes[i] * 5 + key + i % 241);
        return;
    }
#endif
    Area local = {malloc(size), 0, size, HOST};
    copy(local, area);
    for (size_t i = 0; i < size; i++)
        local.base[i] = (byte)(local.base[i] * 5 + key + i % 241);
    copy(area, local);
    free(local.base);
}

static void open_slot(World *world, Slot *slot) {
    int device = (int)below(world, (size_t)HOST + 1);
    slot->first = below(world, 2) * below(world, slot->size);
    byte *section = slot->array + slot->first;
    size_t size = slot->size - slot->first;
    slot->state = MAPPED + below(world, device == HOST ? 2 : 3);
#ifdef UNIFIED
    slot->state = slot->state == ASSOCIATED ? ALLOCATED : slot->state;
#endif
    if (slot->state == MAPPED) {
#pragma omp target enter data device(device) map(to : section[0 : size])
        /* As `use_device_ptr` gives it for a section. */
        slot->area = (Area){(byte *)((uintptr_t)on_device(section, device) - slot->first), slot->first, size, device};
        return;
    }
    size_t offset = below(world, 100);
    slot->area = (Area){omp_target_alloc(offset + size, device), offset, size, device};
    set(slot->area.base, (int)below(world, 256), offset + size, device);
    if (slot->state == ASSOCIATED)
        CHECK(omp_target_associate_ptr(section, slot->area.base, size, offset, device) == 0);
}

static void close_slot(Slot *slot) {
    byte *section = slot->array + slot->first;
    if (slot->state == MAPPED) {
#pragma omp target exit data device(slot->area.device) map(from : section[0 : slot -> area.size])
    }
    if (slot->state == ASSOCIATED)
        CHECK(omp_target_disassociate_ptr(section, slot->area.device) == 0);
    if (slot->state > MAPPED)
        omp_target_free(slot->area.base, slot->area.device);
    slot->state = EMPTY;
}

static void update(World *world, Slot *slot) {
    Area part = any_part(world, (Area){slot->array, slot->first, slot->area.size, HOST});
    byte *bytes = start_of(part);
    (void)bytes;
    if (below(world, 3)) {
#pragma omp target update device(slot->area.device) to(bytes[0 : part.size])
    } else {
#pragma omp target update device(slot->area.device) from(bytes[0 : part.size])
    }
}

static void copy_a_rectangle(World *world, Area to, Area from) {
    size_t element = 1 + below(world, 9), volume[RANKS], offsets[2][RANKS], dimensions[2][RANKS];
    size_t room[2] = {to.size / element, from.size / element};
    int rank = 1 + (int)below(world, RANKS);
    if (!room[0] || !room[1])
        return;
    for (int axis = rank; axis--;) {
        size_t least = SIZE_MAX;
        for (int side = 0; side < 2; side++) {
            size_t longest = axis == rank - 1 ? 700 : 12;
            dimensions[side][axis] = 1 + below(world, room[side] < longest ? room[side] : longest);
            room[side] /= dimensions[side][axis];
            least = dimensions[side][axis] < least ? dimensions[side][axis] : least;
        }
        volume[axis] = 1 + below(world, least);
        for (int side = 0; side < 2; side++)
            offsets[side][axis] = below(world, dimensions[side][axis] - volume[axis] + 1);
    }
    CHECK(omp_target_memcpy_rect(start_of(to), start_of(from), element, rank, volume, offsets[0], offsets[1],
                                 dimensions[0], dimensions[1], to.device, from.device) == 0);
}

/* A chain of tasks that only their dependences order. A runtime that lacks a routine gets a task in its place. */
static void chain(World *world, Area to, Area from) {
    char key;
    omp_depend_t after;
    (void)key;
#pragma omp depobj(after) depend(inout : key)
    for (size_t links = 2 + below(world, 4); links--;) {
        size_t kind = below(world, 3);
        byte value = (byte)below(world, 256);
        Area part = any_part(world, from);
        if (kind == 0 && omp_target_memset_async) {
            CHECK(omp_target_memset_async(start_of(part), value, part.size, part.device, 1, &after));
        } else if (kind == 1 && omp_target_memcpy_async) {
            CHECK(!omp_target_memcpy_async(to.base, from.base, to.size, to.offset, from.offset, to.device, from.device,
                                           1, &after));
        } else {
#pragma omp task depend(inout : key)
            kind == 0   ? set(start_of(part), value, part.size, part.device)
            : kind == 1 ? copy(to, from)
                        : scramble(part, value);
        }
    }
#pragma omp taskwait
#pragma omp depobj(after) destroy
}

/* The free of a smaller block may wait for nothing, and its pages need not be new. */
static size_t large_size(World *world) {
    return OWN_PAGES + below(world, 3) * 300000;
}

/* A block for `array`, which is mapped or else from the routine. Its context is left current. */
static Area new_block(byte *array, size_t size, int device) {
    if (!array)
        return (Area){omp_target_alloc(size, device), 0, size, device};
    enter(array, size, device);
    return (Area){on_device(array, device), 0, size, device};
}

static void free_block(byte *array, Area block) {
    array ? leave(array, block.size, block.device) : omp_target_free(block.base, block.device);
}

/* Blocks of one size follow one another. Each is zero at first, and is freed while a library still writes to it. */
static void reuse(World *world) {
    size_t size = large_size(world);
    int device = (int)below(world, (size_t)HOST);
    byte *array = below(world, 2) ? malloc(size) : NULL;
    CUstream stream = NULL;
    for (int turn = 0; turn < 2; turn++) {
        Area block = new_block(array, size, device);
        /* The checker marks new memory, to find just such reads. */
        CHECK(getenv("OMPMEM_CHECK") || HOLDS(block.base, 0, size, device));
        set(block.base, 1 + (int)below(world, 255), size, device);
        CHECK(!stream || (!DRIVER(cuStreamSynchronize)(stream) && !DRIVER(cuStreamDestroy)(stream)));
        fprintf(world->log, " own %x\n", sum_on_the_host(block));
        if (turn == 0 && has_cuda())
            stream = keep_writing(block.base, size);
        free_block(array, block);
    }
    free(array);
}

/* A library takes, or counts on, all the memory that was free before the program's own blocks came and went. */
static void give_way(World *world) {
    size_t size = (64 + below(world, 64)) * MIB, before, now, total;
    byte *array = below(world, 2) ? malloc(size) : NULL;
    free_block(NULL, new_block(NULL, large_size(world), 0));
    CHECK(!DRIVER(cuMemGetInfo)(&before, &total));
    free_block(array, new_block(array, size, 0));
    if (below(world, 2)) {
        CHECK(!DRIVER(cuMemGetInfo)(&now, &total));
        fprintf(world->log, " as free as before %d\n", now + 32 * MIB > before);
    } else {
        CUdeviceptr all;
        CHECK(!DRIVER(cuMemAlloc)(&all, before - 32 * MIB) && !DRIVER(cuMemFree)(all));
    }
    free(array);
}

/* An array there and back, of a size that is staged through one pinned buffer or through several. */
static void round_trip(World *world, size_t size) {
    int device = (int)below(world, (size_t)HOST);
    uint64_t *words = malloc(size + 8);
    for (size_t i = 0; i <= size / 8; i++)
        words[i] = (i + world->random) * 0x9e3779b97f4a7c15u;
    Area array = {(byte *)words, 0, size, HOST};
    enter(array.base, size, device), upload(array.base, size, device);
    memset(words, 0, size);
    download(array.base, size, device), leave(array.base, size, device);
    fprintf(world->log, " back %x\n", sum_on_the_host(array));
    free(words);
}

/* What the cache and the staging buffers could get wrong. It is rare, because it moves much data. */
static void large_step(World *world, int number) {
    if (!has_driver())
        return;
    reuse(world);
    if (world->is_alone) {
        round_trip(world, number % 2 ? 8 * MIB + below(world, MIB) : MIB + below(world, 2 * MIB));
        if (has_cuda())
            give_way(world);
    }
}

static void step(World *world) {
    size_t index = below(world, SLOTS), kind = below(world, 12);
    Slot *slot = &world->slots[index], *other = &world->slots[(index + 1 + below(world, SLOTS - 1)) % SLOTS];
    Area to = either_side(world, slot), from = either_side(world, other);
#ifndef __clang__
    /* libgomp does not copy between devices. */
    if (to.device != from.device && to.device != HOST)
        from = (Area){other->array, 0, other->size, HOST};
#endif
    Area written = any_part(world, to), read = any_part(world, from);
    size_t size = written.size < read.size ? written.size : read.size;
    written = part_of(world, written, size), read = part_of(world, read, size);
    if (slot->state == EMPTY)
        open_slot(world, slot);
    else if (kind == 0)
        close_slot(slot);
    else if (kind <= 3 && slot->state != ALLOCATED)
        update(world, slot);
    else if (kind <= 4)
        set(start_of(written), (int)below(world, 256), size, written.device);
    else if (kind <= 6)
        copy(written, read);
    else if (kind <= 8)
        copy_a_rectangle(world, to, from);
    else if (kind == 9)
        scramble(written, (byte)below(world, 256));
    else if (kind == 10 && world->may_defer)
        chain(world, written, read);
    else
        fprintf(world->log, " present %d", omp_target_is_present(slot->array + slot->first, slot->area.device) != 0);
    /* Not after every step, since reading makes the runtime finish its work. */
    if (below(world, 2))
        fprintf(world->log, " %zu: %x\n", kind,
                (below(world, 2) ? sum_on_the_host : sum_in_a_region)(either_side(world, slot)));
}

static void *live(void *argument) {
    World *world = argument;
    world->log = open_memstream(&world->text, &world->length);
    for (Slot *slot = world->slots; slot < world->slots + SLOTS; slot++) {
        /* The rare large ones pass the limits at which threads and staging begin. */
        slot->size = 1 + below(world, below(world, 24) ? (size_t)64 << below(world, 13) : 10 << 20);
        /* The gap keeps a section from starting where another array ends. */
        slot->array = malloc(slot->size + 64);
        for (size_t i = 0; i < slot->size; i++)
            slot->array[i] = (byte)(i * i >> 3);
    }
    for (int steps = 0; steps < STEPS; steps++) {
        if (steps % (STEPS / LARGE_STEPS) == LARGE_STEPS)
            large_step(world, steps / (STEPS / LARGE_STEPS));
        step(world);
    }
    for (Slot *slot = world->slots; slot < world->slots + SLOTS; slot++) {
        if (slot->state != EMPTY)
            fprintf(world->log, " left %x", sum_on_the_host(slot->area));
        close_slot(slot);
        fprintf(world->log, " %x\n", sum_on_the_host(either_side(world, slot)));
        free(slot->array);
    }
    fclose(world->log);
    return NULL;
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    run_a_region();
    static World worlds[4][WORLDS];
    for (int phase = 0; phase < 4; phase++)
        for (int i = 0; i < WORLDS; i++)
            worlds[phase][i] =
                (World){.random = strtoull(argv[1], NULL, 10) << 8 | (phase * WORLDS + i), phase < 3, phase == 0};
    for (int i = 0; i < WORLDS; i++)
        live(&worlds[0][i]);
#pragma omp parallel for num_threads(WORLDS)
    for (int i = 0; i < WORLDS; i++)
        live(&worlds[1][i]);
    /* libomp may abort when it steals tasks in a team that is smaller than the one before. */
#pragma omp parallel num_threads(WORLDS)
#pragma omp single
    for (int i = 0; i < WORLDS; i++) {
#pragma omp task
        live(&worlds[2][i]);
    }
    pthread_t threads[WORLDS];
    for (int i = 0; i < WORLDS; i++)
        CHECK(pthread_create(&threads[i], NULL, live, &worlds[3][i]) == 0);
    for (int i = 0; i < WORLDS; i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < 4 * WORLDS; i++)
        printf("world %d\n%s", i, worlds[i / WORLDS][i % WORLDS].text);
    return 0;
}
