//! Reads LLVM's device images, so that the checker knows their variables and what their code calls.

use crate::checker::maps::images::{self, Image};
use crate::runtime::Binary;
use object::{Object, ObjectSection, ObjectSymbol, SymbolIndex, SymbolKind};
use process::loader;

/// Functions whose names start so are the device runtime's. They print only for a failed assertion.
const OF_THE_RUNTIME: [&str; 4] = ["__assert_fail", "__kmpc_", "_ZN4ompx", "__llvm_omp_vprintf"];
const PRINTF: [&str; 2] = ["vprintf", "__llvm_omp_vprintf"];

/// # Safety
/// It is a compiler's description.
pub unsafe fn add(binary: &Binary) {
    let object = loader::objects().into_iter().find(|object| object.holds(std::ptr::from_ref(binary) as usize));
    // SAFETY: the same contract.
    let (variables, codes) = unsafe { (binary.variables(), binary.images()) };
    // A JIT compiler's code is in no object, and any of it may use this image.
    let mut image = Image { object: object.map_or(0..usize::MAX, |it| it.span()), ..Image::default() };
    image.variables = variables.iter().filter(|it| !it.1.is_empty()).map(|it| it.1.clone()).collect();
    for code in codes {
        match object::File::parse(code) {
            // Intel's compilers put SPIR-V into an ELF file.
            Ok(file) if file.sections().any(|it| it.name().is_ok_and(|name| name.contains("spirv"))) => {
                image.side_effect = Some("the device code is SPIR-V, which is not read".into());
            }
            Ok(file) => read(&file, &mut image, |name| variables.iter().any(|it| it.0.to_bytes() == name.as_bytes())),
            Err(_) => image.side_effect = Some("the device code is not compiled yet".into()),
        }
    }
    images::add(image);
}

fn read(file: &object::File, image: &mut Image, is_registered: impl Fn(&str) -> bool) {
    // Each pair is a caller and its callee.
    let calls = file.section_by_name(".nv.callgraph").and_then(|section| section.data().ok());
    let name_at =
        |index: &[u8; 4]| file.symbol_by_index(SymbolIndex(u32::from_le_bytes(*index) as usize)).ok()?.name().ok();
    for [caller, callee] in calls.unwrap_or_default().as_chunks().0.as_chunks().0 {
        let is_programs = name_at(caller).is_some_and(|name| !OF_THE_RUNTIME.iter().any(|it| name.starts_with(it)));
        match name_at(callee).filter(|_| is_programs) {
            Some(name) if PRINTF.contains(&name) => image.note_call("printf"),
            Some(name @ "__assert_fail") => image.note_call(name),
            _ => {}
        }
    }
    if file.symbols().next().is_none() {
        image.side_effect = Some("the device code has no symbols".into());
    }
    for symbol in file.symbols() {
        let name = symbol.name().unwrap_or_default().split('@').next().unwrap_or_default();
        let section = symbol.section_index().and_then(|index| file.section_by_index(index).ok());
        let is_writable = |name: &str| {
            [".nv.global", ".data", ".bss", ".tbss", ".tdata"].iter().any(|it| name.starts_with(it))
                && !name.contains(".rel.ro")
        };
        let is_accounted_for = calls.is_some() && PRINTF.contains(&name) || name.starts_with(".nv.");
        if symbol.is_undefined() && !name.is_empty() && !is_accounted_for {
            image.note_call(name);
        } else if symbol.kind() != SymbolKind::Section
            && symbol.size() > 0
            && !is_registered(name)
            && section.is_some_and(|it| it.name().is_ok_and(is_writable))
        {
            image.note_hidden_variable(name);
        }
    }
}
