//! Our kernels for AMD's GPUs: two of clang's offload bundles, each with an ELF file for every target.

/// A loader reads the headers in place.
#[repr(align(64))]
struct Aligned<T: ?Sized>(T);

#[derive(Clone, Copy)]
pub struct Bundle(&'static Aligned<[u8]>);

/// Code for single GPUs, such as `gfx942`.
pub static CONCRETE: Bundle = Bundle(&Aligned(*include_bytes!("kernels/concrete.hipfb")));
/// Code for families, such as `gfx11-generic`, which ROCm loads from 6.4 on.
pub static GENERIC: Bundle = Bundle(&Aligned(*include_bytes!("kernels/generic.hipfb")));

impl Bundle {
    pub fn bytes(self) -> &'static [u8] {
        &self.0.0
    }

    /// The ELF file for a target.
    pub fn code_for(self, target: &str) -> Option<&'static [u8]> {
        fn number(rest: &mut &[u8]) -> Option<usize> {
            Some(u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?) as usize)
        }
        let mut rest = self.bytes().strip_prefix(b"__CLANG_OFFLOAD_BUNDLE__")?;
        for _ in 0..number(&mut rest)? {
            let (offset, size, length) = (number(&mut rest)?, number(&mut rest)?, number(&mut rest)?);
            if rest.split_off(..length)?.strip_prefix(b"hipv4-amdgcn-amd-amdhsa--") == Some(target.as_bytes()) {
                return self.bytes().get(offset..offset + size);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_found_by_its_whole_name() {
        let found = [CONCRETE.code_for("gfx90a"), CONCRETE.code_for("gfx1201"), GENERIC.code_for("gfx9-4-generic")];
        assert!(found.iter().all(|code| code.unwrap().starts_with(b"\x7fELF")) && found[0] != found[1]);
        assert_eq!(["gfx90", "gfx1031", "", "gfx9-generic"].map(|target| CONCRETE.code_for(target)), [None; 4]);
    }
}
