//! Declares the functions that we call in a runtime's library.

/// A struct of function pointers, each with its symbol's name, and `load`, which gives `None` if one is missing.
/// Those after `optional` may be missing.
///
/// Whoever uses it vouches that each symbol has the declared type, and that one declared safe is so for any argument.
macro_rules! functions {
    ($(#[$meta:meta])* $vis:vis struct $name:ident {
        $($field:ident = $symbol:literal: $type:ty,)*
    } $(optional { $($optional:ident = $optional_symbol:literal: $optional_type:ty,)* })?) => {
        $(#[$meta])*
        #[derive(Clone, Copy)]
        $vis struct $name { $($vis $field: $type,)* $($($vis $optional: Option<$optional_type>,)*)? }

        impl $name {
            pub(super) fn load(library: &process::loader::Library) -> Option<Self> {
                // SAFETY: the macro's contract.
                unsafe { Some(Self { $($field: library.function($symbol)?,)* $($($optional: library.function($optional_symbol),)*)? }) }
            }
        }
    };
}
pub(super) use functions;
