//! Intercepts the calls that give memory to the kernel or to MPI, which fail on a page that the checker guards.
//!
//! A hook looks at the arguments in the registers, and jumps to the function. Fortran's I/O, C++'s streams and MPI's
//! Fortran interfaces all end in these functions.

use crate::checker::maps::{directives, host_access};
use crate::intercept::hook::sixteen_each;
use crate::intercept::trampoline::{Outcome, decide_and_jump};
use once_cell::race::OnceBox;
use process::loader::{self, Redirection};
use std::ffi::{CString, c_int, c_long};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Acquire;

/// What a function does with its arguments, which are given by their indices.
#[derive(Clone, Copy)]
enum Use {
    /// It reads or fills a buffer, whose length is the product of these.
    Reads(usize, &'static [usize]),
    Fills(usize, &'static [usize]),
    /// Each may be a path or a small struct.
    Short(&'static [usize]),
    /// It is `syscall`.
    ByNumber,
    /// It takes lists of buffers, which may be anywhere; with true also after it has returned.
    Anything(bool),
    /// MPI reads the first argument, whose count and then datatype are at this index. It may use that buffer and the
    /// others at any later time.
    Sends(usize, &'static [usize]),
    /// The same, but with an intercommunicator some processes may pass an invalid datatype, so it is not asked about.
    MaySend(usize, &'static [usize]),
    Communicates(&'static [usize]),
}
use Use::*;

#[rustfmt::skip]
const OF_LIBC: &[(Use, &[&str])] = &[
    (Reads(1, &[2]), &["write", "pwrite", "pwrite64", "send", "sendto"]),
    (Reads(0, &[1, 2]), &["fwrite", "fwrite_unlocked"]),
    (Fills(1, &[2]), &["read", "pread", "pread64", "recv", "recvfrom", "__read_chk", "__pread_chk", "__pread64_chk", "__recv_chk"]),
    (Fills(0, &[1, 2]), &["fread", "fread_unlocked"]),
    (Fills(0, &[2, 3]), &["__fread_chk", "__fread_unlocked_chk"]),
    (Fills(0, &[1]), &["getrandom", "getentropy", "getcwd", "mlock"]),
    (Short(&[0]), &[
        "open", "open64", "creat", "fopen", "fopen64", "freopen", "opendir", "access", "mkdir", "chdir", "unlink", "remove",
        "system", "pipe", "uname", "times", "wait", "nanosleep",
    ]),
    (Short(&[0, 1]), &["stat", "stat64", "lstat", "lstat64", "rename", "readlink", "realpath"]),
    (Short(&[1]), &["openat", "openat64", "fstat", "fstat64", "getrusage", "getrlimit", "waitpid"]),
    (Short(&[2]), &["ioctl"]),
    (ByNumber, &["syscall"]),
    (Anything(false), &[
        "readv", "writev", "preadv", "pwritev", "preadv64", "pwritev64", "preadv2", "pwritev2", "sendmsg", "recvmsg", "vmsplice",
        "mlockall", "process_vm_readv", "process_vm_writev",
    ]),
    (Anything(true), &[
        "aio_read", "aio_write", "aio_read64", "aio_write64", "lio_listio", "lio_listio64", "io_submit", "io_uring_submit",
    ]),
];

/// After `MPI_` or `PMPI_`.
#[rustfmt::skip]
const OF_MPI: &[(Use, &[&str])] = &[
    (Sends(1, &[]), &["Send", "Bsend", "Ssend", "Rsend", "Isend", "Ibsend", "Issend", "Irsend", "Sendrecv_replace", "Put", "Accumulate"]),
    (Sends(1, &[5]), &["Sendrecv", "Isendrecv"]),
    (Sends(1, &[3]), &["Allgather", "Allgatherv", "Alltoall", "Iallgather", "Iallgatherv", "Ialltoall"]),
    (Sends(2, &[1]), &["Allreduce", "Scan", "Iallreduce", "Iscan"]),
    (MaySend(1, &[3]), &["Gather", "Gatherv", "Igather", "Igatherv"]),
    (MaySend(2, &[1]), &["Reduce", "Ireduce"]),
    (Communicates(&[0]), &[
        "Recv", "Irecv", "Mrecv", "Imrecv", "Bcast", "Ibcast", "Send_init", "Ssend_init", "Rsend_init", "Bsend_init", "Recv_init",
        "Psend_init", "Precv_init", "Bcast_init", "Get", "Rget", "Rput", "Raccumulate", "Win_create", "Get_address", "Address",
    ]),
    (Communicates(&[0, 1]), &[
        "Exscan", "Reduce_scatter", "Reduce_scatter_block", "Iexscan", "Ireduce_scatter", "Ireduce_scatter_block",
        "Allreduce_init", "Reduce_init", "Fetch_and_op",
    ]),
    (Communicates(&[0, 3]), &[
        "Scatter", "Iscatter", "Get_accumulate", "Rget_accumulate", "Neighbor_allgather", "Neighbor_allgatherv", "Neighbor_alltoall",
        "Ineighbor_allgather", "Ineighbor_allgatherv", "Ineighbor_alltoall",
    ]),
    (Communicates(&[0, 4]), &[
        "Scatterv", "Alltoallv", "Alltoallw", "Iscatterv", "Ialltoallv", "Ialltoallw", "Neighbor_alltoallv", "Neighbor_alltoallw",
        "Ineighbor_alltoallv", "Ineighbor_alltoallw",
    ]),
    (Communicates(&[1]), &[
        "Win_attach", "File_read", "File_write", "File_read_all", "File_write_all", "File_iread", "File_iwrite", "File_iread_all",
        "File_iwrite_all", "File_read_ordered", "File_write_ordered", "File_read_shared", "File_write_shared",
    ]),
    (Communicates(&[2]), &[
        "File_read_at", "File_write_at", "File_read_at_all", "File_write_at_all", "File_iread_at", "File_iwrite_at",
        "File_iread_at_all", "File_iwrite_at_all",
    ]),
];

/// What a call of `syscall` does with the arguments after the number. Most calls are for a futex, and need nothing.
fn of_system_call(number: c_long) -> Option<Use> {
    Some(match number {
        libc::SYS_write | libc::SYS_pwrite64 | libc::SYS_sendto => Reads(2, &[3]),
        libc::SYS_read | libc::SYS_pread64 | libc::SYS_recvfrom | libc::SYS_getdents64 => Fills(2, &[3]),
        libc::SYS_getrandom | libc::SYS_mlock => Fills(1, &[2]),
        libc::SYS_readv
        | libc::SYS_writev
        | libc::SYS_preadv
        | libc::SYS_pwritev
        | libc::SYS_sendmsg
        | libc::SYS_recvmsg => Anything(false),
        libc::SYS_process_vm_readv | libc::SYS_process_vm_writev => Anything(false),
        libc::SYS_io_setup | libc::SYS_io_uring_setup => Anything(true),
        _ => return None,
    })
}

struct Function {
    name: CString,
    usage: Use,
    original: AtomicUsize,
}

static FUNCTIONS: OnceBox<Vec<Function>> = OnceBox::new();

type Hook = unsafe extern "C" fn();

// SAFETY: these functions take only pointers and integers, and it jumps to the one that the caller meant to call.
#[unsafe(naked)]
unsafe extern "C" fn hook<const INDEX: usize>() {
    decide_and_jump!(decide::<INDEX>)
}

extern "C" fn decide<const INDEX: usize>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
    caller: f64,
) -> Outcome {
    before(INDEX, [a, b, c, d, e, f], caller.to_bits() as usize)
}

static HOOKS: [[Hook; 16]; 18] = sixteen_each!(hook as Hook; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17);

pub fn hooks() -> impl Iterator<Item = Redirection> {
    let functions = FUNCTIONS.get_or_init(|| {
        let groups = [("", OF_LIBC), ("MPI_", OF_MPI), ("PMPI_", OF_MPI)].into_iter();
        let uses = groups.flat_map(|(prefix, group)| {
            group.iter().flat_map(move |(usage, names)| names.iter().map(move |name| (prefix, name, *usage)))
        });
        let function = |(prefix, name, usage)| {
            Some(Function { name: CString::new(format!("{prefix}{name}")).ok()?, usage, original: 0.into() })
        };
        Box::new(uses.filter_map(function).collect())
    });
    assert!(functions.len() <= HOOKS.as_flattened().len());
    let redirection = |(function, &hook): (&'static Function, &Hook)| Redirection {
        name: &function.name,
        hook: hook as usize,
        original: &function.original,
    };
    functions.iter().zip(HOOKS.as_flattened()).map(redirection)
}

/// The bytes of a valid MPI datatype, or 0 if it has gaps or an offset. A handle is a pointer or an `int`.
fn dense_size(datatype: usize) -> usize {
    type Size = unsafe extern "C" fn(usize, &mut c_int) -> c_int;
    type Extent = unsafe extern "C" fn(usize, &mut isize, &mut isize) -> c_int;
    static QUERIES: OnceBox<Option<(Size, [Extent; 2])>> = OnceBox::new();
    // SAFETY: these are their types in MPI's standard.
    let find = || unsafe {
        let mpi = loader::libraries(|it| it.defines(c"PMPI_Type_get_true_extent")).into_iter().next()?;
        let extents = [mpi.function(c"PMPI_Type_get_extent")?, mpi.function(c"PMPI_Type_get_true_extent")?];
        Some((mpi.function(c"PMPI_Type_size")?, extents))
    };
    let Some((size, extents)) = *QUERIES.get_or_init(|| Box::new(find())) else { return 0 };
    let (mut bytes, mut start, mut extent) = (0, 0, 0);
    // SAFETY: the program is about to give MPI the same handle.
    let is_dense = unsafe {
        size(datatype, &mut bytes) == 0
            && extents
                .iter()
                .all(|get| get(datatype, &mut start, &mut extent) == 0 && (start, extent) == (0, bytes as isize))
    };
    usize::try_from(bytes).ok().filter(|_| is_dense).unwrap_or(0)
}

#[inline(never)]
fn before(index: usize, arguments: [usize; 6], caller: usize) -> Outcome {
    let Some(function) = FUNCTIONS.get().and_then(|functions| functions.get(index)) else { std::process::abort() };
    let usage =
        if let ByNumber = function.usage { of_system_call(arguments[0] as c_long) } else { Some(function.usage) };
    let Some(usage) = usage else { return Outcome::jump_to(function.original.load(Acquire)) };
    let range = |at: usize, bytes: usize| arguments[at]..arguments[at].saturating_add(bytes);
    let length = |factors: &[usize]| factors.iter().fold(1, |bytes: usize, &at| bytes.saturating_mul(arguments[at]));
    let communicate = |at: usize, sent_bytes: usize| {
        directives::note_communication(arguments[at]);
        host_access::before_call(range(at, sent_bytes.max(1)), sent_bytes > 0, true, caller);
    };
    // SAFETY: `errno` is this thread's.
    let errno = unsafe { *libc::__errno_location() };
    process::contain_panic(|| match usage {
        Reads(at, factors) => host_access::before_call(range(at, length(factors)), true, false, caller),
        Fills(at, factors) => host_access::before_call(range(at, length(factors)), false, false, caller),
        Short(all) => all.iter().for_each(|&at| host_access::before_short_use(arguments[at], caller)),
        ByNumber => {}
        Anything(outlasts) => host_access::before_any_use(outlasts),
        Sends(at, others) | MaySend(at, others) => {
            let count = usize::try_from(arguments[at] as c_int).unwrap_or(0);
            let may_ask = matches!(usage, Sends(..)) && count > 0 && host_access::may_be_stale(arguments[0]);
            // Without the answer, an element has at least a byte. A single one may be of a type that starts anywhere.
            let each = if may_ask { dense_size(arguments[at + 1]) } else { usize::from(count > 1) };
            communicate(0, count.saturating_mul(each));
            others.iter().for_each(|&at| communicate(at, 0));
        }
        Communicates(all) => all.iter().for_each(|&at| communicate(at, 0)),
    });
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = errno };
    Outcome::jump_to(function.original.load(Acquire))
}
