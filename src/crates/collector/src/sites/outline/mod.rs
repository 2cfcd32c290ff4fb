//! The statements and loops of a C, C++ or Fortran file, so that advice can say where a directive goes.
//!
//! Advice is applied as it is printed, so a wrong line is worse than none. A function that is not understood has no
//! statements. Nothing is preprocessed: macros are not expanded, and the branches of an `#if` are read in turn.
//!
//! | Step | Files |
//! |---|---|
//! | Choose the branches of `#if`, and keep added lines out of them | `conditionals` |
//! | Say what a directive applies to | `pragma` |
//! | Build a tree of statements | `c`, `fortran`, `tree` |
//! | Find a line's statement and loops in it | `statements` |
//! | List the names that code uses | `host_code` |
//! | Read the parameters and locals of a function, and the arguments of a call | `function` |

mod c;
mod conditionals;
mod fortran;
mod function;
mod host_code;
mod pragma;
mod statements;
#[cfg(test)]
mod tests;
mod tree;

pub(super) use function::{Function, Variable, split_list};
pub use host_code::HostCode;
pub(super) use host_code::{is_in, is_name};
pub use statements::{Outline, Statement};
