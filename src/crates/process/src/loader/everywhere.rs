//! Sending all objects' calls of some functions to hooks, without exporting the names and without keeping any object loaded.

use super::list;
use super::lookup::{ask_loader, first_definition, reopen};
use super::object::Object;
use std::ffi::CStr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

/// A hook for an imported function.
pub struct Redirection {
    /// The function's name.
    pub name: &'static CStr,
    /// The hook's address.
    pub hook: usize,
    /// Where the hook finds the function. Objects that call another definition than the first one met are left alone.
    pub original: &'static AtomicUsize,
}

impl Redirection {
    /// The hook for a caller that has looked the function up and found it at `function`. `None` if the hook already
    /// stands for another definition.
    pub fn hook_for(&self, function: usize) -> Option<usize> {
        let first = self.original.compare_exchange(0, function, SeqCst, SeqCst).err().unwrap_or(function);
        (first == function).then_some(self.hook)
    }
}

/// Redirects the calls of the objects that are loaded now.
///
/// # Safety
/// Each hook can stand for its function for ever.
pub unsafe fn redirect_everywhere(table: Vec<Redirection>) {
    let (table, mut users) = (Arc::new(table), Vec::new());
    list::find(|object| {
        // SAFETY: an object stays while the list is being read.
        if !unsafe { pending(object, &table) }.is_empty() {
            users.push(object.clone());
        }
        false
    });
    for user in users {
        if user.is_permanent() {
            // SAFETY: the caller's contract, and it is never unloaded.
            unsafe { redirect(&user, &table, first_definition) };
            continue;
        }
        let table = table.clone();
        // SAFETY: the caller's contract. With the handle the object is relocated, and stays. It may have been loaded anew.
        ask_loader(move || unsafe {
            let handle = reopen(user.path());
            if !handle.is_null() {
                let scopes = [libc::RTLD_DEFAULT, handle].into_iter();
                let find =
                    |name: &CStr| scopes.clone().map(|it| libc::dlsym(it, name.as_ptr()) as usize).find(|&it| it != 0);
                if let Some(object) = list::find(|object| object.path() == user.path()) {
                    redirect(&object, &table, find);
                }
                libc::dlclose(handle);
            }
            std::ptr::null_mut()
        });
    }
}

/// The slots that do not hold their hooks yet, with what they hold.
///
/// # Safety
/// The object is loaded.
unsafe fn pending<'a>(object: &Object, table: &'a [Redirection]) -> Vec<(usize, usize, &'a Redirection)> {
    // SAFETY: the caller's contract, and a slot is an aligned word.
    unsafe {
        let slots = object.slots(|name| table.iter().find(|it| it.name == name)).into_iter();
        let held = slots.map(|(slot, it)| (slot, (slot as *const usize).read_volatile(), it));
        held.filter(|&(_, held, it)| held != it.hook).collect()
    }
}

/// # Safety
/// As for [`redirect_everywhere`], and the object is loaded and relocated.
unsafe fn redirect(object: &Object, table: &[Redirection], find: impl Fn(&'static CStr) -> Option<usize>) {
    // SAFETY: the caller's contract.
    for (slot, held, redirection @ Redirection { name, hook, original }) in unsafe { pending(object, table) } {
        let Some(function) = find(name) else { continue };
        // Our own `dlsym` answers with the hook, for a function that it knows.
        let function = if function == *hook { original.load(SeqCst) } else { function };
        // Until its first use a slot may lead back into its object. Anything else is someone else's hook.
        let is_unhooked = held == function || object.holds(held);
        if redirection.hook_for(function).is_some() && is_unhooked {
            // SAFETY: the caller's contract.
            unsafe { object.write_slot(slot, *hook) };
        }
    }
}
