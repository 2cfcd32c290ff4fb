// The signals, copies, queues and kernels of the HSA test driver. A command runs only when something waits for its
// signal, and before it only what HSA orders before it. A packet and its arguments are read only then.
//
// | Variable         | Effect                                                      |
// | TEST_HSA_PACKETS | the size of a queue, whatever was asked for                 |
// | TEST_HSA_NO_SDMA | there is no copy engine, which only rectangular copies need |
#include "hsa_memory.h"

namespace {

struct Command;
struct Queue;

struct Signal : Object {
    hsa_signal_value_t value;
    // The command that will lower it.
    std::shared_ptr<Command> producer;
    // The commands that have yet to see it at 0.
    int waiting = 0;
    Queue *rung = nullptr;
    std::optional<Clock::time_point> time;
};

template <class T> T &of_handle(uint64_t handle) {
    T *found = objects.count((void *)handle) ? dynamic_cast<T *>(objects[(void *)handle]) : nullptr;
    require(found, "a handle is one that the runtime made");
    return *found;
}

struct Symbol;
// A stream keeps as many signals as it has needed, and a symbol is part of its executable.
template <class T> constexpr bool IS_COUNTED = !std::is_same_v<T, Signal> && !std::is_same_v<T, Symbol>;

template <class T> T &make(uint64_t &handle) {
    test_driver_counts.objects -= !IS_COUNTED<T>;
    return create<T>((void **)&handle);
}

template <class T> void destroy(uint64_t handle) {
    delete &of_handle<T>(handle);
    objects.erase((void *)handle);
    test_driver_counts.objects -= IS_COUNTED<T>;
}

long commands_so_far;

struct Command {
    long number = commands_so_far++;
    const char *call = running_call;
    std::vector<Signal *> after;
    // The packets that must finish first.
    std::vector<std::shared_ptr<Command>> behind;
    // False if it fails.
    std::function<bool()> work;
    Signal *done = nullptr;
    bool is_taken = false, is_over = false, is_lost = false;
};

// A function that a runtime wants called when a signal has fallen. It may lower others.
struct Handler {
    long number;
    Signal *after;
    std::function<void()> call;
};
auto &handlers = *new std::deque<Handler>;

// Lets other threads into the driver.
void outside(std::function<void()> work) {
    lock.unlock();
    work();
    lock.lock();
}

void finish(std::shared_ptr<Command> command);

// Runs what may lower the signal, of the commands before `limit`. False if nothing will.
bool reach(Signal &signal, long limit = LONG_MAX) {
    while (signal.value > 0) {
        if (auto producer = signal.producer) {
            finish(producer);
            if (!producer->is_over)
                return false;
        } else if (!handlers.empty() && handlers.front().number < limit) {
            Handler handler = std::move(handlers.front());
            handlers.pop_front();
            reach(*handler.after, handler.number);
            outside(handler.call);
        } else {
            require(has_runtime(), "a signal that is waited for has a command to lower it");
            outside([] { usleep(100); });
        }
    }
    return signal.value == 0;
}

void finish(std::shared_ptr<Command> command) {
    while (command->is_taken && !command->is_over)
        outside([] { usleep(100); });
    if (command->is_over || command->is_lost)
        return;
    command->is_taken = true;
    for (auto &earlier : std::exchange(command->behind, {}))
        finish(earlier);
    if (command->is_lost ||
        !std::ranges::all_of(command->after, [&](Signal *it) { return reach(*it, command->number); }))
        return void(command->is_taken = false);
    running_call = command->call;
    bool succeeded = std::exchange(command->work, {})();
    command->is_taken = false;
    if (command->is_lost)
        return;
    for (Signal *signal : command->after)
        signal->waiting--;
    if (Signal *done = command->done) {
        done->value = succeeded ? done->value - 1 : -1;
        done->producer = nullptr;
    }
    command->is_over = true;
    test_driver_counts.pending--;
}

std::shared_ptr<Command> add_command(std::span<const hsa_signal_t> after, hsa_signal_t done,
                                     std::function<bool()> work) {
    auto command = std::make_shared<Command>();
    command->work = std::move(work);
    for (hsa_signal_t signal : after)
        if (signal.handle)
            command->after.emplace_back(&of_handle<Signal>(signal.handle))->waiting++;
    command->done = &of_handle<Signal>(done.handle);
    require(command->done->value > 0 && !command->done->producer, "a command has a raised signal of its own");
    command->done->producer = command;
    test_driver_counts.commands++;
    test_driver_counts.pending++;
    return command;
}

// Whether the event that a test has ordered comes now.
bool is_due(Counter &countdown) {
    return countdown > 0 && --countdown == 0;
}

void add_copy(int device, Box to, Box from, Extent extent, uint32_t count, const hsa_signal_t *after, hsa_signal_t done,
              bool is_kernel = false) {
    require((count == 0) == (after == nullptr), "a list of signals is NULL just if it is empty");
    for (Box side : {to, from})
        require((is_kernel && reaches_pageable_memory()) ||
                    (find(side.address) && find(side.address)->kind != Kind::Registered),
                "a copy touches neither pageable memory nor the host's address of locked memory");
    // Access is checked for the device that does the work.
    int before = std::exchange(current_device(), device);
    add_command({after, count}, done, [copy = checked_copy(to, from, extent)] {
        return !is_due(test_gpu_counts.copies_to_failure) && (copy(), true);
    });
    current_device() = before;
}

struct Queue : Object {
    hsa_queue_t shown;
    std::vector<hsa_kernel_dispatch_packet_t> packets;
    uint64_t written = 0, announced = 0, rung = 0;
    // The packets that have been rung and not read, oldest first.
    std::deque<std::shared_ptr<Command>> unread;
    bool is_profiled = false, is_stopped = false;
    void (*on_error)(hsa_status_t, hsa_queue_t *, void *);
    void *data;
};
auto &queues = *new std::map<const hsa_queue_t *, Queue *>;

Queue &queue_at(const hsa_queue_t *shown) {
    require(queues.count(shown), "a queue is one that the runtime made");
    return *queues[shown];
}

// Its packets never finish.
void stop(Queue &queue) {
    queue.is_stopped = true;
    for (auto &command : std::exchange(queue.unread, {}))
        if (!command->is_over) {
            for (Signal *signal : command->after)
                signal->waiting--;
            command->is_lost = true;
            test_driver_counts.pending--;
        }
    queue.on_error(HSA_STATUS_ERROR_EXCEPTION, &queue.shown, queue.data);
}

struct Symbol : Object {
    // It is one of ompmem's kernels, or one of the program's.
    const Kernel *kernel;
    std::optional<Region> region;
    size_t argument_bytes;
};

// What the kernels need of group memory.
constexpr uint32_t GROUP_BYTES = sizeof(uint32_t) * kernel::RING_WORDS;

int field(uint16_t header, int at, int width) {
    return header >> at & ((1 << width) - 1);
}

void run_kernel(const Queue &queue, const hsa_kernel_dispatch_packet_t &packet) {
    const Symbol &symbol = of_handle<Symbol>(packet.kernel_object);
    require(symbol.device == queue.device, "a kernel runs on the device that it was loaded for");
    for (int at : {HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE, HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE})
        require(field(packet.header, at, 2) == HSA_FENCE_SCOPE_SYSTEM, "a kernel's fences include the host");
    Address address = Address(packet.kernarg_address);
    Shared arguments = find(address);
    require(arguments && arguments->kind == Kind::Arguments && address % 16 == 0 &&
                arguments->holds(address, symbol.argument_bytes) && arguments->is_open_to(queue.device),
            "arguments are aligned, in their pool, and open to the device");
    if (symbol.region)
        return region_command(*symbol.region, queue.device, packet.kernarg_address, symbol.argument_bytes)();
    require(packet.setup == 1 && packet.workgroup_size_x == kernel::THREADS && packet.workgroup_size_y == 1 &&
                packet.workgroup_size_z == 1 && !packet.reserved0 && !packet.reserved2,
            "a block is as the kernel was compiled for");
    require(packet.grid_size_x && packet.grid_size_x % kernel::THREADS == 0 && packet.grid_size_y == 1 &&
                packet.grid_size_z == 1,
            "a grid is whole blocks in a row");
    require(packet.group_segment_size == GROUP_BYTES && packet.private_segment_size == 0,
            "the segments are the kernel's");
    kernel::device = queue.device;
    symbol.kernel->run(packet.kernarg_address, packet.grid_size_x / kernel::THREADS);
}

void read_packets(Queue &queue, uint64_t last) {
    require(last < queue.written && (last >= queue.rung || has_runtime()), "the doorbell names a new packet");
    for (queue.announced = std::max(queue.announced, last + 1); queue.rung < queue.announced; queue.rung++) {
        std::erase_if(queue.unread, [](auto &command) { return command->is_over; });
        auto *packet = &queue.packets[queue.rung % queue.packets.size()];
        int type = field(packet->header, HSA_PACKET_HEADER_TYPE, 8);
        // A runtime's threads share a queue. The one that is still writing this packet will ring for it.
        if (type == HSA_PACKET_TYPE_INVALID && has_runtime())
            return;
        bool is_kernel = type == HSA_PACKET_TYPE_KERNEL_DISPATCH;
        require(is_kernel || type == HSA_PACKET_TYPE_BARRIER_AND, "a packet is a kernel or a barrier");
        std::span<const hsa_signal_t> after(((hsa_barrier_and_packet_t *)packet)->dep_signal, is_kernel ? 0 : 5);
        test_gpu_counts.launches += is_kernel;
        auto command = add_command(after, packet->completion_signal, [=, &queue, seen = *packet] {
            require(!memcmp(packet, &seen, sizeof seen), "a packet is left alone until it has been read");
            if (is_kernel && is_due(test_gpu_counts.kernels_to_failure))
                return stop(queue), false;
            if (is_kernel)
                run_kernel(queue, seen);
            packet->header = HSA_PACKET_TYPE_INVALID;
            of_handle<Signal>(seen.completion_signal.handle).time =
                queue.is_profiled ? std::optional(Clock::now()) : std::nullopt;
            return true;
        });
        if (field(packet->header, HSA_PACKET_HEADER_BARRIER, 1) || has_runtime())
            command->behind.assign(queue.unread.begin(), queue.unread.end());
        queue.unread.push_back(command);
        if (queue.is_stopped)
            stop(queue);
    }
}

// For the calls that have no status.
std::unique_lock<std::mutex> enter(const char *name) {
    running_call = name;
    require(!forked, "a driver does not survive fork");
    std::unique_lock held(lock);
    running_call = name;
    return held;
}

void store(const char *name, hsa_signal_t handle, hsa_signal_value_t value) {
    auto held = enter(name);
    Signal &signal = of_handle<Signal>(handle.handle);
    if (signal.rung)
        return read_packets(*signal.rung, value);
    if (signal.producer && signal.producer->is_lost)
        signal.producer = nullptr;
    require(!signal.producer, "a signal is left to its command");
    require(value == 0 || !signal.waiting || has_runtime(), "a signal is not raised before all have seen it fall");
    signal.value = value;
}

} // namespace

extern "C" {

hsa_status_t hsa_signal_create(hsa_signal_value_t value, uint32_t consumers, const hsa_agent_t *,
                               hsa_signal_t *signal) {
    HSA(require(consumers == 0, "anyone may wait for a signal"), make<Signal>(signal->handle).value = value);
}

void hsa_signal_silent_store_relaxed(hsa_signal_t signal, hsa_signal_value_t value) {
    store(__func__, signal, value);
}

void hsa_signal_store_screlease(hsa_signal_t signal, hsa_signal_value_t value) {
    store(__func__, signal, value);
}

// A runtime may ask until the signal falls.
hsa_signal_value_t hsa_signal_load_scacquire(hsa_signal_t handle) {
    auto held = enter(__func__);
    Signal &signal = of_handle<Signal>(handle.handle);
    if (has_runtime() && signal.producer)
        reach(signal);
    return signal.value;
}

// A wait may end early, as every fifth does.
hsa_signal_value_t hsa_signal_wait_scacquire(hsa_signal_t handle, hsa_signal_condition_t condition,
                                             hsa_signal_value_t compared, uint64_t, hsa_wait_state_t) {
    static thread_local unsigned waits;
    if (++waits % 5 == 0 && !has_runtime())
        return hsa_signal_load_scacquire(handle);
    await_absent_threads();
    auto held = enter(__func__);
    require(condition == HSA_SIGNAL_CONDITION_LT ? compared == 1
                                                 : condition == HSA_SIGNAL_CONDITION_EQ && compared == 0,
            "a wait is for a signal to fall");
    Signal &signal = of_handle<Signal>(handle.handle);
    reach(signal);
    test_driver_counts.waits++;
    return signal.value;
}

// The source's agent does the work if that is a GPU.
hsa_status_t hsa_amd_memory_async_copy(void *to, hsa_agent_t writer, const void *from, hsa_agent_t reader, size_t size,
                                       uint32_t count, const hsa_signal_t *after, hsa_signal_t done) {
    HSA(add_copy(valid(number_of(number_of(reader) < DEVICES ? reader : writer)), {Address(to), Side::Either},
                 {Address(from), Side::Either}, {size}, count, after, done, writer.handle == reader.handle));
}

hsa_status_t hsa_amd_memory_async_copy_rect(const hsa_pitched_ptr_t *to, const hsa_dim3_t *to_offset,
                                            const hsa_pitched_ptr_t *from, const hsa_dim3_t *from_offset,
                                            const hsa_dim3_t *range, hsa_agent_t agent, hsa_amd_copy_direction_t way,
                                            uint32_t count, const hsa_signal_t *after, hsa_signal_t done) {
    Call call(__func__);
    if (call.fault || getenv("TEST_HSA_NO_SDMA"))
        return call.fault ? hsa_status_t(call.fault) : HSA_STATUS_ERROR_OUT_OF_RESOURCES;
    require(way >= hsaHostToDevice && way <= hsaDeviceToDevice, "a rectangle has a side on a device");
    // The engine's packet has 19 bits for a pitch and 28 for a slice.
    bool fits = true;
    auto box = [&](const hsa_pitched_ptr_t &at, const hsa_dim3_t &offset) {
        require((Address(at.base) | at.pitch | at.slice) % 4 == 0, "base, pitch and slice are multiples of 4");
        require(offset.x + size_t(range->x) <= at.pitch && !offset.y && !offset.z, "a row ends within its pitch");
        require(at.slice ? at.slice % at.pitch == 0 && range->y <= at.slice / at.pitch : range->z == 1,
                "a slice holds its rows");
        fits &= range->z == 1 ? at.pitch <= 1 << 28 : at.pitch <= 1 << 19 && at.slice <= 1 << 28;
        return Box{Address(at.base) + offset.x, Side::Either, at.pitch, at.slice / at.pitch};
    };
    Box written = box(*to, *to_offset), read = box(*from, *from_offset);
    if (!fits)
        return HSA_STATUS_ERROR_INVALID_ARGUMENT;
    add_copy(valid(number_of(agent)), written, read, {range->x, range->y, range->z}, count, after, done);
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_queue_create(hsa_agent_t agent, uint32_t size, hsa_queue_type32_t type,
                              void (*on_error)(hsa_status_t, hsa_queue_t *, void *), void *data, uint32_t, uint32_t,
                              hsa_queue_t **shown) {
    Call call(__func__);
    if (call.fault)
        return hsa_status_t(call.fault);
    require(size >= 64 && std::has_single_bit(size) && type == HSA_QUEUE_TYPE_MULTI,
            "a queue's size is a power of two");
    require(on_error, "an error in a queue does not end the process");
    uint64_t handle;
    Queue &queue = make<Queue>(handle);
    queue.device = valid(number_of(agent));
    queue.packets.resize(getenv("TEST_HSA_PACKETS") ? atoi(getenv("TEST_HSA_PACKETS")) : size);
    for (auto &packet : queue.packets)
        packet.header = HSA_PACKET_TYPE_INVALID;
    queue.shown = {
        type, HSA_QUEUE_FEATURE_KERNEL_DISPATCH, queue.packets.data(), {}, uint32_t(queue.packets.size()), 0, handle};
    make<Signal>(queue.shown.doorbell_signal.handle).rung = &queue;
    queue.on_error = on_error;
    queue.data = data;
    queues[ *shown = &queue.shown] = &queue;
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_queue_destroy(hsa_queue_t *shown) {
    auto held = enter(__func__);
    queue_at(shown);
    queues.erase(shown);
    destroy<Signal>(shown->doorbell_signal.handle);
    destroy<Queue>(shown->id);
    return HSA_STATUS_SUCCESS;
}

// A queue that stays full makes room for one packet.
uint64_t hsa_queue_load_read_index_scacquire(const hsa_queue_t *shown) {
    auto held = enter(__func__);
    Queue &queue = queue_at(shown);
    uint64_t read = queue.rung - std::min<uint64_t>(queue.rung, queue.packets.size());
    while (read < queue.rung && queue.packets[read % queue.packets.size()].header == HSA_PACKET_TYPE_INVALID)
        read++;
    auto oldest = std::ranges::find_if(queue.unread, [](auto &command) { return !command->is_over; });
    if (queue.rung - read == queue.packets.size() && oldest != queue.unread.end())
        finish(*oldest);
    return read;
}

uint64_t hsa_queue_load_write_index_relaxed(const hsa_queue_t *queue) {
    auto held = enter(__func__);
    return queue_at(queue).written;
}

void hsa_queue_store_write_index_screlease(const hsa_queue_t *queue, uint64_t index) {
    auto held = enter(__func__);
    require(index == ++queue_at(queue).written, "one thread at a time moves the write index");
}

hsa_status_t hsa_amd_profiling_set_profiler_enabled(hsa_queue_t *queue, int enable) {
    HSA(queue_at(queue).is_profiled = enable);
}

hsa_status_t hsa_amd_profiling_get_dispatch_time(hsa_agent_t agent, hsa_signal_t handle,
                                                 hsa_amd_profiling_dispatch_time_t *time) {
    Call call(__func__);
    valid(number_of(agent));
    Signal &signal = of_handle<Signal>(handle.handle);
    require(signal.value == 0 && signal.time, "a time is read from a finished packet of a profiled queue");
    time->start = time->end = std::chrono::nanoseconds(signal.time->time_since_epoch()).count() / 10;
    return hsa_status_t(call.fault);
}
}
