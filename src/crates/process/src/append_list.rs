//! A linked list that only grows. It takes no lock, so signal handlers and forked children can read it.

use once_cell::race::OnceBox;

/// The list, in the order of insertion.
pub struct AppendList<T>(OnceBox<(T, AppendList<T>)>);

impl<T> Default for AppendList<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> AppendList<T> {
    /// An empty list.
    pub const fn new() -> Self {
        Self(OnceBox::new())
    }

    /// Its elements.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        std::iter::successors(self.0.get(), |(_, rest)| rest.0.get()).map(|(element, _)| element)
    }

    /// Appends `element`, unless one that `is_same` is there. Returns the one that is in the list.
    /// It allocates only if it has found no such element.
    pub fn insert(mut self: &Self, element: T, is_same: impl Fn(&T, &T) -> bool) -> &T {
        if let Some(listed) = self.iter().find(|listed| is_same(listed, &element)) {
            return listed;
        }
        let mut node = Box::new((element, Self::new()));
        loop {
            // This gives the node back if the link is taken.
            let linked = self.0.set(node);
            let (listed, rest) = self.0.get().expect("the link has just been set");
            match linked {
                Err(back) if !is_same(listed, &back.0) => (self, node) = (rest, back),
                _ => return listed,
            }
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn threads_that_insert_the_same_elements_leave_one_of_each_in_order() {
        let list = AppendList::new();
        let insert_all = || (0..200).for_each(|number| assert_eq!(*list.insert(number, i32::eq), number));
        std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(insert_all)));
        assert!(list.iter().copied().eq(0..200));
    }
}
