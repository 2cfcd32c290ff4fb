//! The dynamic loader: which objects are in the process, their symbols, and redirecting their imports to hooks.
//!
//! `dlopen` holds the loader's lock while constructors run, and a constructor may wait for a thread that calls us.
//! So:
//!
//! - Symbols are read from the objects' own ELF tables, and not with `dlsym`.
//! - What only the loader can do is asked of it on a helper thread, for which we wait a limited time
//!   while it is blocked.
//! - A library that `dlopen` has brought is used only once it is *pinned* (opened again and never closed), or while
//!   code on the calling thread's stack needs it.
//!
//! Each file calls only those in earlier rows, and the rest of the crate up to `stack`:
//!
//! | File | Has |
//! |---|---|
//! | `symbols`, `imports` | An object's symbol table and its global offset table |
//! | `object`, `text` | One [`Object`], and its strings |
//! | `list` | Searching all objects |
//! | `caller` | What the stack shows about the loader |
//! | `overdue` | Waiting at `exit` for helper threads that are still in the loader |
//! | `lookup` | Global look-ups, `dlopen` and `dlsym` |
//! | `pin` | Keeping a library loaded |
//! | `library`, `everywhere` | The safe [`Library`], and redirecting the imports of all objects |

mod caller;
mod everywhere;
mod imports;
mod library;
mod list;
mod lookup;
mod object;
mod overdue;
mod pin;
mod symbols;
mod text;

pub use crate::link_map::UNKNOWN_LOADS;
pub(crate) use caller::is_in_constructor_or_destructor;
pub use everywhere::{Redirection, redirect_everywhere};
pub use library::{Library, candidates, libraries, pin_ourselves};
pub use list::{loads, objects};
pub use lookup::{definition_without_us, first_definition, function_at, keep, likely_first_definition};
pub use object::Object;
pub use text::{Text, text_around};

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn symbols_are_those_that_the_loader_finds() {
        // The last two have an older version as well.
        for name in [c"getpid", c"_Unwind_GetIP", c"no_such_symbol", c"realpath", c"pthread_cond_wait"] {
            // SAFETY: the name is a C string.
            let expected = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) } as usize;
            assert_eq!(first_definition(name).unwrap_or(0), expected, "{name:?}");
        }
        let [libc] = &libraries(|library| library.file_starts_with("libc.so"))[..] else { panic!() };
        assert!(libc.defines(c"getpid") && !libc.defines(c"_Unwind_GetIP") && libc.is_permanent());
    }
}
