// Streams and their commands, for the test drivers of GPUs. Nothing runs before a wait, and a wait
// runs only what the vendor orders before it.
#include "gpu_regions.h"

#include <array>
#include <chrono>
#include <deque>
#include <functional>
#include <string>
#include <utility>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;

// Each front defines it: whether the current context is one that the program made.
bool in_made_context();

// What a handle points to.
struct Object {
    int device = current();
    bool in_made_context = ::in_made_context();
    virtual ~Object() = default;
};

struct Stream : Object {
    std::deque<std::function<void()>> commands;
    pthread_t user;
    bool blocking;
    // What stream-ordered frees have freed. The device has it back only once the stream is synchronised.
    size_t freed_bytes = 0;
};

inline void run_next(Stream &stream) {
    auto command = std::move(stream.commands.front());
    stream.commands.pop_front();
    test_driver_counts.pending--;
    command();
}

// The unfinished commands on the default stream of the context that the program made on each device.
auto &default_streams = *new std::array<std::vector<std::function<void()>>, DEVICES>;

void finish_default_stream() {
    require(!test_gpu_counts.endless_kernel, "nothing waits for a kernel that waits for the host");
    for (auto &command : std::exchange(default_streams[current()], {}))
        command();
}

// A place in a stream. A wait is for the place that its event had at the call, wherever that is recorded later.
struct Mark {
    int device = NO_DEVICE;
    bool reached = false, is_on_default_stream = false;
    Stream *stream = nullptr;
    Clock::time_point time;
};

struct Event : Object {
    std::shared_ptr<Mark> mark = std::make_shared<Mark>();
};

struct Module : Object {
    const char *image;
};

struct Function : Object {
    // It is one of ompmem's kernels, or one of the program's.
    const Kernel *kernel;
    std::optional<Region> region;
    size_t argument_bytes;
};

auto &objects = *new std::map<const void *, Object *>;

template <class T, class Handle> T &create(Handle *handle) {
    T *made = new T;
    objects[ *handle = Handle(made)] = made;
    test_driver_counts.objects++;
    return *made;
}

template <class T> T &object(const void *handle) {
    T *found = objects.count(handle) ? dynamic_cast<T *>(objects[handle]) : nullptr;
    require(found, "a handle is one that the driver made, and never the default stream");
    require(found->device == current() || has_runtime(), "a handle is used with its own device current");
    require(found->in_made_context == in_made_context(), "a handle is used in its own context");
    return *found;
}

template <class Handle> void create_stream(Handle *handle, bool non_blocking) {
    require(non_blocking || in_made_context(), "a stream does not wait for the primary context's default stream");
    create<Stream>(handle).blocking = !non_blocking;
    test_gpu_counts.streams++;
}

Stream &use_stream(const void *handle) {
    Stream &stream = object<Stream>(handle);
    require(stream.commands.empty() || pthread_equal(stream.user, pthread_self()) || has_runtime(),
            "threads do not share a stream");
    stream.user = pthread_self();
    return stream;
}

void submit(const void *stream, std::function<void()> command) {
    if (!stream && in_made_context() && has_runtime())
        return default_streams[current()].push_back(std::move(command));
    use_stream(stream).commands.push_back([name = running_call, command = std::move(command)] {
        running_call = name;
        command();
    });
    test_driver_counts.commands++;
    test_driver_counts.pending++;
}

inline bool is_busy(const void *stream) {
    std::unique_lock held(lock, std::defer_lock);
    if (!forked)
        held.lock();
    return stream && !object<Stream>(stream).commands.empty();
}

void await_absent_threads() {
    Counter &absent = test_gpu_counts.absent_threads;
    if (absent > 0 && !forked)
        for (absent--; absent > 0;)
            usleep(1000);
}

// A wait that is made to fail drops its commands.
int wait(const char *name, const void *handle) {
    await_absent_threads();
    Call call(name);
    disturb_captures();
    auto commands = std::exchange(use_stream(handle).commands, {});
    if (use_stream(handle).blocking)
        finish_default_stream();
    if (!call.fault)
        for (auto &command : commands)
            command();
    test_driver_counts.pending -= commands.size();
    test_driver_counts.waits++;
    return call.fault;
}

struct Extent {
    size_t width, rows = 1, slices = 1;
};

// Where a call says that memory is.
enum class Side { Host, Device, Either };

struct Box {
    Address address;
    Side side;
    size_t pitch = 0, height = 0;
};

// The pitch of a 2-D or 3-D command.
size_t pitch(size_t bytes, size_t width) {
    require(bytes >= width, "a pitch is at least the width");
    require(bytes <= INT32_MAX, "a pitch is below 2 GiB");
    return bytes;
}

// A box that has passed the checks.
struct Rows {
    Shared block;
    char *first;
    size_t row_pitch, slice_pitch;

    Rows(Box box, Extent extent, int access = 3)
        : block(find(box.address)), row_pitch(box.pitch), slice_pitch(box.pitch * box.height) {
        require(extent.width && extent.rows && extent.slices, "a command has bytes");
        first = (char *)box.address;
        if (box.side != Side::Either)
            require(box.side == Side::Host ? !on_device() : block && !block->on_host(),
                    "memory is on the side that the call names");
        if (!block)
            return;
        size_t span = (extent.slices - 1) * slice_pitch + (extent.rows - 1) * row_pitch + extent.width;
        require(block->holds(box.address, span), "a command stays in its allocation");
        require(block->access(box.address + span - 1) >= access, "a command has access to mapped memory");
        block->check_reach(current());
        first = block->bytes + (box.address - block->base);
    }
    bool on_device() const {
        return block && block->on_device();
    }
    char *at(size_t y, size_t z) const {
        return first + y * row_pitch + z * slice_pitch;
    }
};

// Counts a copy, and returns what will carry it out.
std::function<void()> checked_copy(Box destination, Box source, Extent extent) {
    Rows to(destination, extent), from(source, extent, 1);
    if (to.on_device() != from.on_device())
        (to.on_device() ? test_driver_counts.uploaded_bytes : test_gpu_counts.downloaded_bytes) +=
            extent.width * extent.rows * extent.slices;
    if (!to.block || !from.block)
        test_gpu_counts.pageable_bytes += extent.width * extent.rows * extent.slices;
    return [=] {
        for (size_t z = extent.slices; z--;)
            for (size_t y = extent.rows; y--;) {
                char *written = to.at(y, z), *read = from.at(y, z);
                require(size_t(std::abs(written - read)) >= extent.width, "the sides of a copy do not overlap");
                memcpy(written, read, extent.width);
            }
    };
}

void copy(const void *stream, Box destination, Box source, Extent extent) {
    submit(stream, checked_copy(destination, source, extent));
}

template <class T>
void fill(const void *stream, Address address, T value, size_t count, size_t rows = 1, size_t row_pitch = 0) {
    require((address | row_pitch) % sizeof(T) == 0, "a fill is aligned to its element");
    Rows to({address, Side::Either, row_pitch}, {count * sizeof(T), rows});
    require(to.block != nullptr, "a fill is of the driver's memory");
    test_driver_counts.fills++;
    submit(stream, [=] {
        for (size_t y = 0; y < rows; y++)
            fill_bytes(to.block.get(), to.at(y, 0), count, value);
    });
}

// False if modules are switched off.
template <class Handle> bool load_module(Handle *handle, const void *image) {
    disturb_captures();
    if (getenv("TEST_GPU_NO_KERNELS"))
        return false;
    create<Module>(handle).image = (const char *)image;
    test_gpu_counts.modules++;
    return true;
}

template <class Handle> const Kernel &find_function(Handle *handle, const void *module, const char *name) {
    object<Module>(module);
    for (const Kernel &kernel : KERNELS)
        if (!strcmp(kernel.name, name))
            return *(create<Function>(handle).kernel = &kernel);
    breach("the kernel is in gpu_kernels.h");
}

struct Dimensions {
    unsigned x, y, z;
};

void launch(const void *function, Dimensions grid, Dimensions block, unsigned shared_bytes, const void *stream,
            void **arguments, void **extra) {
    const Kernel *code = object<Function>(function).kernel;
    require(grid.x > 0 && grid.x <= INT32_MAX && grid.y == 1 && grid.z == 1, "a grid is 1 to 2^31 - 1 blocks in a row");
    require(block.x == kernel::THREADS && block.y == 1 && block.z == 1, "a block is as the kernel was compiled for");
    require(shared_bytes == 0 && arguments && !extra, "a kernel gets its argument and nothing else");
    test_gpu_counts.launches++;
    submit(stream, [=, device = current(), argument = std::string((char *)arguments[0], code->argument_bytes)] {
        kernel::device = device;
        code->run(argument.data(), grid.x);
    });
}

void record(const void *handle, const void *stream) {
    Event &event = object<Event>(handle);
    auto mark = event.mark = std::make_shared<Mark>();
    mark->device = event.device;
    mark->stream = stream || !has_runtime() ? &object<Stream>(stream) : nullptr;
    mark->is_on_default_stream = !stream;
    submit(stream, [=] {
        mark->reached = true;
        mark->time = Clock::now();
    });
}

float milliseconds_between(const void *first, const void *second) {
    Mark &from = *object<Event>(first).mark, &to = *object<Event>(second).mark;
    require(from.reached && to.reached, "events are waited for before they are read");
    return std::chrono::duration<float, std::milli>(to.time - from.time).count();
}

} // namespace
