//! What the debug information says of a variable.

use std::ffi::OsString;
use std::sync::Arc;

/// The call that a directive was compiled to.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Call {
    pub object: Arc<OsString>,
    pub address: u64,
    pub line: Option<u32>,
}

/// What is known of a compilation unit.
#[derive(Clone, Copy, Default)]
pub struct Compilation {
    pub is_fortran: bool,
    /// The major version.
    pub gcc: Option<u32>,
}

/// A pointer, or a dimension of an array.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Level {
    pub is_pointer: bool,
    pub lower: Option<i64>,
    pub count: Option<u64>,
}

#[derive(Clone, Default, PartialEq)]
pub struct Member {
    pub bytes: std::ops::Range<u64>,
    /// From the outermost struct inwards.
    pub path: Vec<String>,
}

/// A type, as its pointers and dimensions from the outside in, and the leaf that is left after them.
#[derive(Clone, Default, PartialEq)]
pub struct Shape {
    pub levels: Vec<Level>,
    pub leaf_bytes: Option<u64>,
    /// Known only for numbers.
    pub leaf_alignment: Option<u64>,
    pub is_leaf_struct: bool,
    /// Those of the leaf, if they were asked for.
    pub members: Vec<Member>,
}

#[derive(Clone, Default)]
pub struct Variable {
    pub shape: Shape,
    pub is_global: bool,
    /// Whether its name stands for `this->name`.
    pub is_in_this: bool,
    /// Grows in the order of a function's declarations. A lambda's captures have none.
    pub position: Option<u64>,
}

/// A variable in an object's symbol table.
#[derive(Default)]
pub struct Symbol {
    pub name: String,
    /// From its first byte to the address that was asked for.
    pub offset: u64,
    pub is_fortran: bool,
    pub shape: Option<Shape>,
}

const POINTER_BYTES: u64 = size_of::<usize>() as u64;

impl Shape {
    /// The size of what so many subscripts give.
    pub fn bytes(&self, subscripts: usize) -> Option<u64> {
        let mut count = 1u64;
        for level in self.levels.get(subscripts..)? {
            if level.is_pointer {
                return count.checked_mul(POINTER_BYTES);
            }
            count = count.checked_mul(level.count?)?;
        }
        count.checked_mul(self.leaf_bytes?)
    }

    /// The size and alignment of the elements of what so many subscripts give, whatever its rank.
    pub fn element(&self, subscripts: usize) -> (Option<u64>, Option<u64>) {
        match self.levels.iter().skip(subscripts).any(|it| it.is_pointer) {
            true => (Some(POINTER_BYTES), Some(POINTER_BYTES)),
            false => (self.leaf_bytes.filter(|&it| it > 0), self.leaf_alignment),
        }
    }

    pub fn is_pointer(&self, subscripts: usize) -> bool {
        self.levels.get(subscripts).is_some_and(|it| it.is_pointer)
    }
}
