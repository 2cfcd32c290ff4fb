//! Reads, renames and changes the functions of a PTX object, as GCC writes one: each declaration starts a line.
//!
//! PTX is bytes here, because an object holds the paths of its source files.

use memchr::memmem;

/// The functions that other objects can call in this one. A name may come twice.
pub fn exports(ptx: &[u8]) -> impl Iterator<Item = &[u8]> {
    functions(ptx, b"\n.visible .func ").chain(functions(ptx, b"\n.weak .func "))
}

/// The functions that it calls in other objects, or in the driver.
pub fn imports(ptx: &[u8]) -> impl Iterator<Item = &[u8]> {
    functions(ptx, b"\n.extern .func ")
}

/// The variables in global memory that it defines.
pub fn writable_variables(ptx: &[u8]) -> impl Iterator<Item = &[u8]> {
    let starts: [&[u8]; 3] = [b".global ", b".visible .global ", b".weak .global "];
    let definitions =
        ptx.split(|&byte| byte == b'\n').filter(move |line| starts.iter().any(|start| line.starts_with(start)));
    definitions.filter_map(|line| {
        line.split(|byte| b"[=;".contains(byte)).next()?.trim_ascii_end().rsplit(|&byte| byte == b' ').next()
    })
}

pub fn has(ptx: &[u8], text: &str) -> bool {
    memmem::find(ptx, text.as_bytes()).is_some()
}

fn functions<'a>(ptx: &'a [u8], start: &'static [u8]) -> impl Iterator<Item = &'a [u8]> {
    memmem::find_iter(ptx, start).filter_map(move |at| {
        let mut rest = &ptx[at + start.len()..];
        // The result is declared before the name.
        if rest.starts_with(b"(") {
            rest = rest[memchr::memchr(b')', rest)? + 1..].trim_ascii_start();
        }
        rest.split(|byte| !is_in_name(byte)).next()
    })
}

/// The object with each identifier replaced for which `new_name` gives another.
pub fn rename(ptx: &[u8], new_name: impl Fn(&str) -> Option<String>) -> Vec<u8> {
    let mut renamed = Vec::with_capacity(ptx.len());
    for token in ptx.chunk_by(|left, right| is_in_name(left) && is_in_name(right)) {
        let name = str::from_utf8(token).ok().and_then(&new_name);
        renamed.extend(name.as_ref().map_or(token, String::as_bytes));
    }
    renamed
}

/// The object with what `change` makes of the function `name`, from the line after its opening brace to the next
/// definition. An object that does not export it stays as it is.
pub fn change_body(ptx: &[u8], name: &str, change: impl FnOnce(&[u8]) -> Vec<u8>) -> Vec<u8> {
    let after = |from: usize, text: &str| Some(from + memmem::find(&ptx[from..], text.as_bytes())? + text.len());
    let definition = after(0, &format!("// BEGIN GLOBAL FUNCTION DEF: {name}\n"));
    let Some(start) = definition.and_then(|at| after(at, "\n{\n")) else { return ptx.into() };
    let end = memmem::find(&ptx[start..], b"// BEGIN ").map_or(ptx.len(), |length| start + length);
    [&ptx[..start], &change(&ptx[start..end]), &ptx[end..]].concat()
}

fn is_in_name(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_$%".contains(byte)
}

#[cfg(test)]
mod tests {
    use super::*;

    const OBJECT: &[u8] = b".version 6.0\n.file 1 \"caf\xe9.c\"\n\
        .visible .func (.param .u64 %value_out) get (.param .u64 %in_ar0);\n\
        .extern .func (.param .u32 %value_out) count;\n.extern .func free (.param .u64 %in_ar0);\n\
        .func hidden$0;\n.weak .func spare$1;\n\
        call free,(%free);\ncall my_free,(%r1);\ncall free$1;\n.visible .func (cut short";

    #[test]
    fn functions_are_found_with_and_without_a_result() {
        assert_eq!(Vec::from_iter(exports(OBJECT)), [&b"get"[..], b"spare$1"]);
        assert_eq!(Vec::from_iter(imports(OBJECT)), [&b"count"[..], b"free"]);
    }

    #[test]
    fn only_the_named_function_is_changed() {
        let function =
            |name, body| format!("// BEGIN GLOBAL FUNCTION DEF: {name}\n.visible .func {name}\n{{\n{body}\n}}\n");
        let object = |bodies: [&str; 3]| {
            ["wait_end", "wait", "last"]
                .into_iter()
                .zip(bodies)
                .map(|(name, body)| function(name, body.to_owned()))
                .collect::<String>()
        };
        let changed = |name| change_body(object(["ret;"; 3]).as_bytes(), name, <[u8]>::to_ascii_uppercase);
        assert_eq!(changed("wait"), object(["ret;", "RET;", "ret;"]).as_bytes());
        assert_eq!(changed("last"), object(["ret;", "ret;", "RET;"]).as_bytes());
        assert_eq!(changed("absent"), object(["ret;"; 3]).as_bytes());
    }

    #[test]
    fn only_whole_identifiers_are_renamed() {
        assert_eq!(rename(OBJECT, |_| None), OBJECT);
        let renamed = rename(OBJECT, |name| (name == "free").then(|| "ours".into()));
        let expected = String::from_utf8_lossy(OBJECT).replace(" free (", " ours (").replace(" free,", " ours,");
        assert_eq!(String::from_utf8_lossy(&renamed), expected);
    }
}
