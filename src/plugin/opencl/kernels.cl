// Fills and strided copies in OpenCL C 1.2. kernels.rs defines GROUP and STEPS, and mirrors `Box`.
//
// A row is cut into chunks. Each work-group takes `lanes * STEPS` chunks from each of
// `GROUP / lanes` rows, so that neighbouring work-items write neighbouring chunks at every step.

#define KERNEL __kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))

typedef struct {
    ulong width, rows, row_count, row_pitch, slice_pitch;
    ulong segments;  // the groups that share a row
    ulong lane_bits; // log2 of the work-items that share a row within a group
} Box;

Box box_from(ulong8 words) {
    Box box = {words.s0, words.s1, words.s2, words.s3, words.s4, words.s5, words.s6};
    return box;
}

// A work-item's share: the chunks `chunk + step * lanes` of row `y` of slice `z`.
typedef struct {
    ulong chunk, y, z;
    uint lanes;
    bool idle;
} Share;

Share share_of(Box box, ulong group) {
    uint item = get_local_id(0), bits = (uint)box.lane_bits;
    // Division is slow on a GPU, and a contiguous range needs none.
    ulong band = box.row_count == 1 ? 0 : group / box.segments;
    ulong row = band * (GROUP >> bits) + (item >> bits);
    Share share;
    share.lanes = 1u << bits;
    share.chunk = ((group - band * box.segments) * STEPS << bits) + (item & (share.lanes - 1));
    share.z = box.rows == box.row_count ? 0 : row / box.rows;
    share.y = row - share.z * box.rows;
    share.idle = row >= box.row_count;
    return share;
}

// A tile is the pattern and then its repeats for 20 bytes more, so that 16 bytes from any phase
// lie within five whole words. The address space must be known, hence a macro.
#define DEFINE_FILL(name, space)                                                                                       \
    void name(__global uchar *to, Box box, ulong group, space const uint *tile, ulong period) {                        \
        Share share = share_of(box, group);                                                                            \
        if (share.idle)                                                                                                \
            return;                                                                                                    \
        __global uchar *row = to + share.y * box.row_pitch + share.z * box.slice_pitch;                                \
        long width = box.width, stride = 16 * share.lanes;                                                             \
        /* Chunks are aligned in memory, so the first may start before the row and the last end after it. */           \
        long x = 16 * share.chunk - ((ulong)row & 15);                                                                 \
        ulong phase = (x + 16 * period) % period, advance = (ulong)stride % period;                                    \
        for (uint step = 0; step < STEPS && x < width; step++, x += stride) {                                          \
            if (x >= 0 && x + 16 <= width) {                                                                           \
                space const uint *words = tile + (phase >> 2);                                                         \
                uint shift = 8 * ((uint)phase & 3);                                                                    \
                uint4 low = (uint4)(words[0], words[1], words[2], words[3]), high = (uint4)(low.s123, words[4]);       \
                *(__global uint4 *)(row + x) = low >> shift | high << 1 << (31 - shift);                               \
            } else {                                                                                                   \
                for (long at = max(x, 0L); at < min(x + 16, width); at++)                                              \
                    row[at] = ((space const uchar *)tile)[phase + (at - x)];                                           \
            }                                                                                                          \
            phase += advance;                                                                                          \
            phase -= phase >= period ? period : 0;                                                                     \
        }                                                                                                              \
    }

DEFINE_FILL(fill_from_local, __local)
DEFINE_FILL(fill_from_global, __global)

// The tile comes by value, which saves an upload. Arguments cannot be indexed cheaply everywhere,
// so it moves to local memory first.
KERNEL void fill_short(ulong first, __global uchar *to, ulong8 box, ulong period, uint16 a, uint16 b, uint16 c,
                       uint16 d, uint16 e) {
    __local uint tile[80] __attribute__((aligned(64)));
    if (get_local_id(0) == 0) {
        vstore16(a, 0, tile);
        vstore16(b, 1, tile);
        vstore16(c, 2, tile);
        vstore16(d, 3, tile);
        vstore16(e, 4, tile);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    fill_from_local(to, box_from(box), first + get_group_id(0), tile, (uint)period);
}

KERNEL void fill_long(ulong first, __global uchar *to, ulong8 box, ulong period, __global const uint *tile) {
    fill_from_global(to, box_from(box), first + get_group_id(0), tile, period);
}

// The table has the first group of each box, then their addresses, then the boxes.
KERNEL void fill_batch(ulong first, __global const ulong *table, ulong count, ulong period, __global const uint *tile) {
    ulong group = first + get_group_id(0), index = 0;
    for (ulong left = count; left > 1; left -= left / 2)
        index += table[index + left / 2] <= group ? left / 2 : 0;
    Box box = box_from(vload8(index, table + 2 * count));
    fill_from_global((__global uchar *)table[count + index], box, group - table[index], tile, period);
}

#define MOVE(type)                                                                                                     \
    for (uint step = 0; step < STEPS; step++) {                                                                        \
        ulong chunk = share.chunk + step * share.lanes;                                                                \
        if (chunk * sizeof(type) < box.width)                                                                          \
            ((__global type *)to)[chunk] = ((__global const type *)from)[chunk];                                       \
    }

// A chunk is `unit` bytes, which divides the width and the address of every row.
KERNEL void copy_box(ulong first, __global uchar *to, ulong8 words, __global const uchar *from, ulong row_pitch,
                     ulong slice_pitch, ulong unit) {
    Box box = box_from(words);
    Share share = share_of(box, first + get_group_id(0));
    if (share.idle)
        return;
    to += share.y * box.row_pitch + share.z * box.slice_pitch;
    from += share.y * row_pitch + share.z * slice_pitch;
    if (unit == 16) {
        MOVE(uint4)
    } else if (unit == 8) {
        MOVE(ulong)
    } else if (unit == 4) {
        MOVE(uint)
    } else if (unit == 2) {
        MOVE(ushort)
    } else {
        MOVE(uchar)
    }
}
