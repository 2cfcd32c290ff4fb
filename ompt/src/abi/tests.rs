//! Holds the Rust types, `include/ompmem-tools.h` and LLVM's `omp-tools.h` to one ABI, by
//! compiling assertions made from the first against the other two.

use super::*;
use std::io::Write;
use std::mem::offset_of;
use std::process::{Command, Stdio};

const INCLUDE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../include");
const OURS: &str = "#include <assert.h>\n#include <ompmem-tools.h>\n";
const LLVM: &str = "#include <omp-tools.h>\n";

/// The compiler's complaints, if it has any.
fn check(compiler: &str, source: &str) -> Result<(), String> {
    let mut words = compiler.split(' ');
    let mut child = Command::new(words.next().unwrap())
        .args(words)
        .args(["-fsyntax-only", "-Wall", "-Wextra", "-Werror", "-I", INCLUDE, "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap_or_else(|error| panic!("{compiler}: {error}; scripts/test.sh installs it"));
    child.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).into()) }
}

fn equal(expression: &str, value: impl std::fmt::Display) -> String {
    format!("static_assert(({expression}) == {value}, \"{expression}\");\n")
}

fn rust_facts() -> String {
    let mut facts = String::new();
    macro_rules! constants {
        ($prefix:literal, $module:ident: $($name:ident)+) => {$(
            facts += &equal(&format!("{}{}", $prefix, stringify!($name).to_lowercase()), $module::$name);
        )+};
    }
    macro_rules! layout {
        ($c:literal, $rust:ty, $prefix:literal: $($field:ident)+) => {
            facts += &equal(concat!("sizeof(", $c, ")"), size_of::<$rust>());
            facts += &equal(concat!("__alignof__(", $c, ")"), align_of::<$rust>());
            $(facts += &equal(concat!("offsetof(", $c, ", ", $prefix, stringify!($field), ")"), offset_of!($rust, $field));)+
        };
    }
    constants!("ompt_callback_", callback: TARGET TARGET_DATA_OP TARGET_SUBMIT DEVICE_INITIALIZE DEVICE_FINALIZE
        DEVICE_UNLOAD CONTROL_TOOL TARGET_EMI TARGET_DATA_OP_EMI TARGET_SUBMIT_EMI ERROR);
    constants!("ompt_set_", set: ERROR NEVER ALWAYS);
    constants!("ompt_scope_", scope: BEGIN END BEGINEND);
    constants!("ompt_record_", record: OMPT INVALID);
    constants!("ompt_target_data_", data_op: ALLOC TRANSFER_TO_DEVICE TRANSFER_FROM_DEVICE DELETE ASSOCIATE
        DISASSOCIATE TRANSFER MEMSET TRANSFER_RECT);
    for op in ["alloc", "transfer_to_device", "transfer_from_device", "delete", "transfer", "memset", "transfer_rect"] {
        facts += &equal(&format!("ompt_target_data_{op}_async - ompt_target_data_{op}"), data_op::ASYNC);
    }
    facts += &equal("ompt_state_undefined", STATE_UNDEFINED);
    facts += &equal("sizeof(ompt_data_t)", size_of::<Data>());
    facts += &equal("offsetof(ompt_record_ompt_t, type)", offset_of!(TraceRecord, kind));
    layout!("ompt_start_tool_result_t", StartToolResult, "": initialize finalize tool_data);
    layout!("ompt_subvolume_t", Subvolume, "": base size num_dims volume offsets dimensions);
    layout!("ompt_record_ompt_t", TraceRecord, "": time thread_id target_id);
    layout!("ompt_record_ompt_t", TraceRecord, "record.target_data_op.": host_op_id optype src_addr src_device_num
        dest_addr dest_device_num bytes end_time codeptr_ra);
    facts
}

#[test]
fn the_header_alone_matches_the_rust_types() {
    for compiler in ["gcc -xc -std=c11 -pedantic", "g++ -xc++ -std=c++11 -pedantic", "clang-22 -xc -std=c11"] {
        let source = format!("#define OMPMEM_TOOLS_ALONE\n{OURS}{}", rust_facts());
        check(compiler, &source).unwrap();
        let wrong = check(compiler, &(source + &equal("ompt_target_data_memset", 2))).unwrap_err();
        assert!(wrong.contains("ompt_target_data_memset"), "{wrong}");
    }
}

#[test]
fn the_header_beside_llvms_matches_the_rust_types_in_either_order() {
    let facts = rust_facts() + &equal("ompt_callback_thread_begin", callback::THREAD_BEGIN);
    for compiler in ["clang-22 -xc -std=c11 -pedantic", "clang-22 -xc++ -std=c++17"] {
        check(compiler, &format!("{OURS}{LLVM}{facts}")).unwrap();
        check(compiler, &format!("{LLVM}{OURS}{facts}")).unwrap();
    }
}

/// C allows a typedef to be repeated only with the same type.
#[test]
fn every_enumerator_and_function_type_of_the_header_is_llvms() {
    let header = std::fs::read_to_string(format!("{INCLUDE}/ompmem-tools.h")).unwrap();
    let functions: Vec<_> = (header.split(';').filter_map(|statement| statement.split_once("typedef ")))
        .filter(|(_, declaration)| declaration.contains("(*ompt_"))
        .map(|(_, declaration)| format!("typedef {declaration};\n"))
        .collect();
    let enumerators: Vec<_> = (header.split([',', '{', '}']).filter_map(|item| item.split_once(" = ")))
        .filter(|(name, _)| !name.ends_with("[]"))
        .map(|(name, value)| equal(name.trim(), value))
        .collect();
    assert!(functions.len() > 35 && enumerators.len() > 35, "the header was not understood");
    check("clang-22 -xc -std=c11", &format!("{LLVM}{OURS}{}{}", functions.concat(), enumerators.concat())).unwrap();
}
