// The fill, copy and scan kernels, for CUDA, HIP and HSA. scripts/kernels.sh compiles them.
//
// Freestanding: no header and no library, only compiler builtins. ../launch.rs holds the same
// structures and constants, and chooses the geometry.
//
// A row is covered by slots: 16 bytes each, at aligned addresses. A thread takes every `lanes`-th
// slot of one row, so a warp's stores are contiguous; a row's first and last slots may be partial.

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

// A test driver that runs this source on the host defines these itself.
#ifndef KERNEL
#define KERNEL extern "C" __attribute__((global, launch_bounds(THREADS))) void
#define DEVICE static inline __attribute__((device, always_inline))
#define SHARED __attribute__((shared))
#define GLOBAL __attribute__((address_space(1)))
#ifdef __HIP__
#define THREAD __builtin_amdgcn_workitem_id_x()
#define BLOCK __builtin_amdgcn_workgroup_id_x()
#define BARRIER()                                                                                                      \
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");                                                             \
    __builtin_amdgcn_s_barrier();                                                                                      \
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup")
#else
#define THREAD u32(__nvvm_read_ptx_sreg_tid_x())
#define BLOCK u32(__nvvm_read_ptx_sreg_ctaid_x())
#define BARRIER() __syncthreads()
#endif
#endif

constexpr u32 THREADS = 256;
constexpr u32 SLOT = 16;
constexpr u32 RING_WORDS = 72;
constexpr u32 WARP = 32;
constexpr u32 PAGE = 4096;
constexpr u32 COUNT_BITS = 12;
constexpr u64 ODD = 0x9e3779b97f4a7c15;

typedef u64 Slot __attribute__((vector_size(SLOT)));

struct Layout {
    u64 address, row_pitch, slice_pitch;
};

// How blocks and threads divide a box.
struct Grid {
    u64 width, rows, row_count;
    u64 first_block; // of this launch
    u64 tiles;       // blocks along a row
    u32 lane_bits;   // log2 of the threads along a row
    u32 turns;       // slots for each thread
    u64 skew_mask;   // slots start at the row's address with these bits cleared
};

// The pattern, repeated so that a slot can be read at any phase.
struct Ring {
    u64 address; // in device memory, or 0 if it is in `words`
    u32 period, word_count;
    u32 words[RING_WORDS];
};

struct FillBox {
    Grid grid;
    Layout to;
    Ring ring;
};

// One block's share of a batch.
struct Piece {
    u64 address;
    u32 width, phase;
};

struct FillPieces {
    u64 pieces;
    Ring ring;
};

struct CopyBox {
    Grid grid;
    Layout to, from;
};

// ../../scan.rs says what a digest is.
struct Scan {
    u64 address, bytes;
    u64 skew;                 // by which the first page is short
    u64 first_page, end_page; // of this launch
    u64 digests;
    u32 word, other; // if `other` is not 0, a digest takes its lowest byte and those of `word` for zero
};

// One thread's slots: from `at` on, `stride` apart, while they start before `stop`.
// Only the bytes from `begin` to `end` are the row's.
struct Share {
    u64 begin, end, at, stop;
    u32 stride;
};

template <class T> DEVICE GLOBAL T &global(u64 address) {
    return *(GLOBAL T *)address;
}

DEVICE u64 least(u64 a, u64 b) {
    return a < b ? a : b;
}

// The 16 bytes that start `shift` bytes, 0 to 3, into `words`. No word without one of them is read.
template <class Words> DEVICE Slot read_unaligned(Words words, u32 shift) {
    u32 in[5] = {words[0], words[1], words[2], words[3], shift ? words[4] : 0}, out[4];
    for (int i = 0; i < 4; i++)
        out[i] = u32((u64(in[i + 1]) << 32 | in[i]) >> 8 * shift);
    Slot slot;
    __builtin_memcpy(&slot, out, SLOT);
    return slot;
}

// The widest access, up to 8 bytes, that fits `room` and is aligned at each address in `addresses`.
DEVICE u32 widest(u64 addresses, u32 room) {
    u32 bits = u32(addresses) | u32(least(8, 1u << (31 - __builtin_clz(room))));
    return bits & -bits;
}

DEVICE u64 load(u64 at, u32 bytes) {
    return bytes == 8 ? global<u64>(at) : bytes == 4 ? global<u32>(at) : bytes == 2 ? global<u16>(at) : global<u8>(at);
}

DEVICE void store(u64 at, u32 bytes, u64 value) {
    if (bytes == 8)
        global<u64>(at) = value;
    else if (bytes == 4)
        global<u32>(at) = u32(value);
    else if (bytes == 2)
        global<u16>(at) = u16(value);
    else
        global<u8>(at) = u8(value);
}

DEVICE bool is_whole(const Share &share, u64 at) {
    return at >= share.begin && at + SLOT <= share.end;
}

// Calls `move(address, bytes)` for aligned parts of the slot at `at` that together are the row's
// bytes in it. They are aligned at `distance` from there too.
template <class Move> DEVICE void each_part(const Share &share, u64 at, u64 distance, Move move) {
    u64 end = least(at + SLOT, share.end);
    for (at = at < share.begin ? share.begin : at; at < end;) {
        u32 bytes = widest(at | (at + distance), u32(end - at));
        move(at, bytes);
        at += bytes;
    }
}

// `phase` is that of the row's first byte.
template <class Words> DEVICE void fill_share(const Share &share, Words ring, u32 period, u32 phase) {
    // A slot starts less than 512 bytes before its row.
    phase = u32((share.at + u64(period) * 512 + phase - share.begin) % period);
    u32 step = share.stride % period;
    Slot slot = read_unaligned(ring + phase / 4, phase % 4);
    for (u64 at = share.at;;) {
        if (is_whole(share, at))
            global<Slot>(at) = slot;
        else
            each_part(share, at, 0,
                      [=](u64 to, u32 bytes) { store(to, bytes, (to & 8 ? slot[1] : slot[0]) >> 8 * (to & 7)); });
        if ((at += share.stride) >= share.stop)
            return;
        if (step) {
            phase += phase + step < period ? step : step - period;
            slot = read_unaligned(ring + phase / 4, phase % 4);
        }
    }
}

DEVICE void fill(const Share &share, const Ring &ring, u32 phase) {
    // Kernel arguments are slow to read when each thread wants another word.
    SHARED static u32 near[RING_WORDS];
    if (THREAD < ring.word_count)
        near[THREAD] = ring.words[THREAD];
    BARRIER();
    if (share.at >= share.stop)
        return;
    if (ring.address)
        fill_share(share, &global<u32>(ring.address), ring.period, phase);
    else
        fill_share(share, near, ring.period, phase);
}

// This thread's row, and its slots there. A thread past the last row gets none.
struct Position {
    u64 y, z;
    Share share;
};

DEVICE u64 row_address(const Layout &layout, const Position &position) {
    return layout.address + position.y * layout.row_pitch + position.z * layout.slice_pitch;
}

DEVICE Position find_position(const Grid &grid, const Layout &to) {
    u64 block = grid.first_block + BLOCK, group = 0;
    if (grid.row_count > 1)
        group = grid.tiles > 1 ? block / grid.tiles : block;
    u64 tile = block - group * grid.tiles, row = (group * THREADS + THREAD) >> grid.lane_bits;
    Position position;
    position.z = row < grid.rows ? 0 : row / grid.rows;
    position.y = row - position.z * grid.rows;
    Share &share = position.share;
    share.begin = row_address(to, position);
    share.end = share.begin + grid.width;
    share.stride = SLOT << grid.lane_bits;
    u64 start = (share.begin & ~grid.skew_mask) + tile * grid.turns * share.stride;
    share.at = start + THREAD * SLOT % share.stride;
    share.stop = row < grid.row_count ? least(start + grid.turns * share.stride, share.end) : 0;
    return position;
}

KERNEL ompmem_fill_box(const FillBox job) {
    fill(find_position(job.grid, job.to).share, job.ring, 0);
}

KERNEL ompmem_fill_pieces(const FillPieces job) {
    // The list is in host memory, so a piece is fetched in one access.
    Slot bits = global<Slot>(job.pieces + BLOCK * sizeof(Piece));
    Piece piece;
    __builtin_memcpy(&piece, &bits, sizeof piece);
    u64 end = piece.address + piece.width;
    fill({piece.address, end, (piece.address & ~127ull) + THREAD * SLOT, end, THREADS * SLOT}, job.ring, piece.phase);
}

KERNEL ompmem_copy_box(const CopyBox job) {
    const Position position = find_position(job.grid, job.to);
    const Share &share = position.share;
    const u64 distance = row_address(job.from, position) - share.begin;
    auto read = [=](u64 at) -> Slot {
        u64 from = at + distance;
        return distance % SLOT ? read_unaligned(&global<u32>(from & ~3ull), from % 4) : global<Slot>(from);
    };
    u64 at = share.at;
    // Several loads in flight keep the memory busy.
    constexpr u32 AHEAD = 4;
    for (u64 last;
         last = at + (AHEAD - 1) * share.stride, last < share.stop && at >= share.begin && is_whole(share, last);) {
        Slot slots[AHEAD];
        for (u32 i = 0; i < AHEAD; i++)
            slots[i] = read(at + i * share.stride);
        for (u32 i = 0; i < AHEAD; i++, at += share.stride)
            global<Slot>(at) = slots[i];
    }
    for (; at < share.stop; at += share.stride) {
        if (is_whole(share, at))
            global<Slot>(at) = read(at);
        else
            each_part(share, at, distance, [=](u64 to, u32 bytes) { store(to, bytes, load(to + distance, bytes)); });
    }
}

DEVICE u64 mix(u64 bits) {
    bits = (bits ^ bits >> 32) * ODD;
    return bits ^ bits >> 29;
}

// `bits` with zero for the bytes that the digest ignores.
DEVICE u64 visible(const Scan &job, u64 bits) {
    constexpr u64 ONES = 0x0101010101010101, LOW = 0x7f * ONES;
    u64 kept = ~LOW;
    for (u32 i = 0; job.other && i < 5; i++) {
        const u64 difference = bits ^ u8(i < 4 ? job.word >> 8 * i : job.other) * ONES;
        kept &= ((difference & LOW) + LOW) | difference;
    }
    return bits & (kept >> 7) * 0xff;
}

// A warp takes one page. With `digests`, each page's digest is written there; without, `word` becomes `other`.
KERNEL ompmem_scan(const Scan job) {
    SHARED static u64 sums[THREADS];
    const u64 page = job.first_page + u64(BLOCK) * (THREADS / WARP) + THREAD / WARP;
    const u64 start = job.address - job.skew + page * PAGE, last = job.address + job.bytes;
    const u64 begin = page ? start : job.address, end = page < job.end_page ? least(start + PAGE, last) : 0;
    const Share share = {begin, end, (begin & ~u64(SLOT - 1)) + THREAD % WARP * SLOT, end, WARP * SLOT};
    u64 sum = 0;
    for (u64 at = share.at; at < share.stop; at += share.stride) {
        u64 low = 0, high = 0;
        if (is_whole(share, at)) {
            const Slot slot = global<Slot>(at);
            low = slot[0], high = slot[1];
        } else {
            each_part(share, at, 0, [&](u64 from, u32 bytes) {
                const u64 part = load(from, bytes) << 8 * (from & 7);
                low |= from & 8 ? 0 : part, high |= from & 8 ? part : 0;
            });
        }
        for (u32 i = 0; i < 4; i++) {
            const bool is_word = u32((i & 2 ? high : low) >> 32 * (i & 1)) == job.word;
            sum += is_word;
            if (is_word && !job.digests)
                global<u32>(at + 4 * i) = job.other;
        }
        sum += mix(mix(visible(job, low) + at * ODD) + visible(job, high)) << COUNT_BITS;
    }
    sums[THREAD] = sum;
    BARRIER();
    const u64 own = page + THREAD;
    if (job.digests && THREAD < THREADS / WARP && own < job.end_page) {
        u64 digest = 0;
        for (u32 lane = 0; lane < WARP; lane++)
            digest += sums[THREAD * WARP + lane];
        global<u64>(job.digests + 8 * (own - job.first_page)) = digest;
    }
}
