//! Tests of the naming of host data. The entries are those that GCC 12 and 16 pass for these directives.

use super::gcc_entries;
use super::list_item::ListItem;
use super::shape::{Level, Member, Shape, Variable};
use super::source::Source;
use super::{DataName, Names};
use crate::map_record::{GccItems, HostData};
use crate::setup::Naming;

const POINTER: Level = Level { is_pointer: true, lower: Some(0), count: None };
const DEFERRED: Level = Level { is_pointer: false, lower: None, count: None };

fn array(lower: i64, count: u64) -> Level {
    Level { is_pointer: false, lower: Some(lower), count: Some(count) }
}

fn numbers(levels: &[Level], bytes: u64) -> Shape {
    Shape { levels: levels.into(), leaf_bytes: Some(bytes), leaf_alignment: Some(bytes), ..Shape::default() }
}

fn fields(levels: &[Level]) -> Shape {
    let members =
        [(0..8, "n"), (8..16, "values")].map(|(bytes, name)| Member { bytes, path: vec![name.into()] }).into();
    Shape { levels: levels.into(), leaf_bytes: Some(16), leaf_alignment: None, is_leaf_struct: true, members }
}

/// The variables of all the programs, in the order of their declarations.
fn lookup(path: &[String]) -> Option<Variable> {
    let all = [
        ("a", numbers(&[POINTER], 8)),
        ("b", numbers(&[POINTER], 8)),
        ("c", numbers(&[POINTER], 4)),
        ("u", numbers(&[POINTER], 8)),
        ("st", numbers(&[array(0, 11)], 8)),
        ("x", numbers(&[], 8)),
        ("y", numbers(&[], 8)),
        ("s", fields(&[])),
        ("s.p", numbers(&[POINTER], 8)),
        ("s.q", numbers(&[POINTER], 8)),
        ("al", numbers(&[DEFERRED], 8)),
        ("pt", numbers(&[DEFERRED], 8)),
    ];
    let ((_, shape), position) = all.into_iter().zip(2..).find(|it| it.0.0 == path.join("."))?;
    Some(Variable { shape, position: Some(position), ..Variable::default() })
}

/// The names of the entries that stand for data, of the directive on line 1. An entry is `kind:bytes`.
fn named(text: &str, extension: &str, gcc: u32, entries: &str) -> String {
    let entries = entries.split(' ').map(|it| it.split_once(':').unwrap());
    let raw =
        Vec::from_iter(entries.map(|(kind, bytes)| (u16::from_str_radix(kind, 16).unwrap(), bytes.parse().unwrap())));
    let names = gcc_entries::names(Source::parse(text, extension).directive_at(1).unwrap(), &raw, Some(gcc), &lookup);
    let name = |entry: &gcc_entries::Entry| names.iter().find(|it| it.0 == entry.index).map_or("?", |it| &it.1);
    Vec::from_iter(gcc_entries::data_entries(&raw).iter().map(name)).join(" ")
}

fn in_c(text: &str, entries: &str) -> String {
    named(&format!("#pragma omp target {text}"), "c", 12, entries)
}

fn clauses(text: &str, extension: &str, line: u32) -> Option<String> {
    let source = Source::parse(text, extension);
    let mapped = source.directive_at(line)?.mapped.iter();
    Some(Vec::from_iter(mapped.map(|(item, map_type)| format!("{} {map_type:?}", item.text))).join("; "))
}

#[test]
fn c_clauses_are_read_through_comments_continuations_and_modifiers() {
    let text = "# pragma omp target map(always, to : a[ : f(n, 2)], /* b,\n */ ns::t) \\\n\
                \tmap(WAY : x), map(p->q[c ? 1 : 2 : n]) // map(z)\n;";
    let wanted = "a[:f(n, 2)] Some(To); ns::t Some(To); x None; p->q[c ? 1 : 2 : n] Some(ToFrom)";
    for text in [text.into(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
        assert_eq!([1, 3].map(|line| clauses(&text, "cpp", line).unwrap()), [wanted; 2]);
    }
    assert_eq!(clauses("/*\n#pragma omp target map(a)\n*/", "c", 2), None);
}

#[test]
fn fortran_clauses_are_read_in_both_forms() {
    let free = "  !$OMP TARGET UPDATE TO(A(1:n, 2), & ! b\n! remark\n  !$omp & s%p) &\n!$omp from(x)";
    let fixed = "C$OMP TARGET UPDATE TO(A(1:n, 2),\nC remark\n*$omp& s%p)\n!$omp+ from(x)";
    let wanted = "A(1:n, 2) Some(To); s%p Some(To); x Some(From)";
    assert_eq!([clauses(free, "f90", 4).unwrap(), clauses(fixed, "f", 4).unwrap()], [wanted; 2]);
    assert_eq!(clauses("!$omp target map(a) &\n#ifdef B\n!$omp map(b)\n#endif", "f90", 1), None);
}

#[test]
fn a_line_in_a_region_means_its_only_directive() {
    let text = "#pragma omp target map(a)\nfor (;;) {\n}\nf();";
    assert_eq!([2, 3, 4].map(|line| clauses(text, "c", line).is_some()), [true, true, false]);
    let text = "#if A\n#pragma omp target map(a)\n#else\n#pragma omp target map(b)\n#endif\nf();";
    assert_eq!([2, 4, 6].map(|line| clauses(text, "c", line).is_some()), [true, true, false]);
}

#[test]
fn a_region_ends_with_its_statement() {
    let used = |text, extension| Source::parse(text, extension).directive_at(1).unwrap().used.join(" ");
    assert_eq!(used("#pragma omp target\nif (a) b->c = \"d;\";\nelse e.f = 1'000;\ng();", "c"), "a b e else if");
    assert_eq!(used("!$omp target loop\nl: DO i=1,2\ndo 5 j=1,2\n5 A%b=1\nenddo l\nc=1", "f90"), "a do enddo i j l");
    assert_eq!(used("!$omp target\na = 'b'\n!$omp end target\nc = 1", "f90"), "a");
}

#[test]
fn no_prefix_of_a_file_panics() {
    let text = "#pragma omp target map(é[:(n], ]) '\\\n!$omp target map(a(::2)%é, &\nCé$omp\n     é{ a /* \"";
    for (end, _) in text.char_indices() {
        for extension in ["c", "f", "f90"] {
            Source::parse(&text[..end], extension).directive_at(1);
        }
    }
    assert!(["/", "/dev/zero", "/missing.c"].iter().all(|it| Source::read(it.as_ref()).directive_at(1).is_none()));
}

#[test]
fn items_are_reversed_except_in_combined_constructs_and_fortran() {
    let entries = "301:32 350:0 301:24 350:0 300:8 300:88 200:12 350:0";
    assert_eq!(in_c("enter data map(to: a[:n], b[:m]) map(alloc: c[:n], st, x)", entries), "b[:m] a[:n] x st c[:n]");
    let text = "teams loop reduction(+: x, y) map(to: a[:n], b[:m])\nfor (;;) x += y += a[0] + b[0];";
    assert_eq!(in_c(text, "20d:0 301:24 301:32 303:8 303:8"), "a[:n] b[:m] x y");
    let entries = "301:40 305:64 304:0 301:48 305:64 31d:0";
    assert_eq!(named("!$omp target enter data map(to: al, pt)", "f90", 12, entries), "al pt");
}

#[test]
fn members_follow_the_compilers_version() {
    let text = "#pragma omp target enter data map(to: a[:n], s.q[:n], s.p[:m])";
    let grouped = "31c:2 30f:0 30f:0 301:24 350:0 301:32 350:0 301:24 350:0";
    assert_eq!(named(text, "c", 12, "301:32 350:0 301:24 350:0 301:24 350:0"), "s.p[:m] s.q[:n] a[:n]");
    assert_eq!(named(text, "c", 16, grouped), "? ? s.q[:n] s.p[:m] a[:n]");
    assert_eq!(named(text, "c", 14, grouped), "? ? ? ? ?");
}

#[test]
fn a_macro_may_be_any_map_type() {
    assert_eq!(in_c("teams loop reduction(+ : x) map(WAY : x)\nfor (;;) x++;", "302:8"), "x");
}

#[test]
fn what_is_not_certain_has_no_name() {
    // One of the scalars has been left out.
    assert_eq!(in_c("map(to: x, y, a[:n])\nUSE;", "301:24 301:8"), "a[:n] ?");
    // The source is not that of the program.
    assert_eq!(in_c("update to(a[:n], b[:n])", "301:24"), "?");
    assert_eq!(in_c("update to(st)", "301:80"), "?");
    assert_eq!(in_c("update to(c[:n])", "301:80"), "?");
    // The data has the size of its descriptor.
    let exit = |entries| named("!$omp target exit data map(delete: al)", "f90", 12, entries);
    assert_eq!([exit("307:40 307:64"), exit("307:64 307:64")], ["al ?", "? ?"]);
}

#[test]
fn variables_without_a_clause_are_found_in_the_region() {
    assert_eq!(in_c("map(from: x)\nx = a[5];", "00f:0 302:8"), "a x");
    assert_eq!(in_c("\na[0] = u[0] + c[0] + st[0] + y;", "30d:0 363:88 00f:0 00f:0 00f:0"), "st u c a");
    // A macro hides a pointer.
    assert_eq!(in_c("\na[0] = AT(0);", "00f:0 00f:0"), "? ?");
}

fn name(text: &str, shape: Option<Shape>, bytes: u64) -> DataName {
    let is_fortran = !text.contains('[') && shape.as_ref().is_some_and(|it| !it.is_pointer(0));
    DataName::of_item(ListItem::parse(text, is_fortran), is_fortran, shape, bytes)
}

#[test]
fn ranges_and_sections_use_the_arrays_own_indices() {
    let doubles = |levels: &[Level]| Some(numbers(levels, 8));
    for (text, shape, bytes, range, section) in [
        ("rho[:n]", doubles(&[POINTER]), 80, "elements 3 to 6", "rho[3:4]"),
        ("p->u[10:n]", doubles(&[POINTER]), 80, "elements 13 to 16", "p->u[13:4]"),
        ("rows[ROW:ROW]", doubles(&[POINTER]), 80, "elements 3 to 6 of the section", "rows[ROW+3:4]"),
        ("a[1<<k:n]", doubles(&[POINTER]), 80, "elements 3 to 6 of the section", "a[(1<<k)+3:4]"),
        ("m[i][0:n]", doubles(&[POINTER, POINTER]), 80, "elements 3 to 6", "m[i][3:4]"),
        ("m[0:2]", doubles(&[POINTER, array(0, 5)]), 80, "elements 3 to 6 in memory order", "m[0:2]"),
        ("a", doubles(&[POINTER]), 0, "elements 3 to 6", "a[3:4]"),
        ("a[:n]", None, 80, "bytes 24 to 55", "a[:n]"),
        ("fix", doubles(&[array(-1, 10)]), 80, "elements 2 to 5", "fix(2:5)"),
        ("al", doubles(&[DEFERRED]), 80, "elements 4 to 7", "al"),
        ("s%a(2:)", doubles(&[DEFERRED]), 80, "elements 5 to 8", "s%a(5:8)"),
    ] {
        let name = name(text, shape, bytes);
        assert_eq!((name.range(24, 32).as_str(), name.section(24, 32).as_deref()), (range, Some(section)), "{text}");
    }
    assert_eq!(name("x", doubles(&[]), 8).range(0, 8), "");
    assert_eq!(name("a[:n]", doubles(&[POINTER]), 80).range(56, 8), "element 7");
}

#[test]
fn members_are_expressions() {
    let member = |text, levels: &[Level], bytes, offset| name(text, Some(fields(levels)), bytes).member_at(offset);
    assert_eq!(member("this[:1]", &[POINTER], 16, 8).unwrap(), "this->values");
    assert_eq!(member("cells[2:n]", &[POINTER], 64, 24).unwrap(), "cells[3].values");
    assert_eq!(member("s", &[], 16, 12).unwrap(), "s%values");
    // The data is only a part of the struct.
    assert_eq!(member("s", &[], 8, 0), None);
}

#[test]
fn data_without_a_name_is_described() {
    let mut names = Names::new(Naming { depth: 1, wrappers: Vec::new(), debug_folder: None }, std::process::id());
    names.learn_gcc_items(&GccItems {
        statics: Vec::new(),
        first_id: 10,
        stack: 1,
        openacc: Default::default(),
        entries: vec![(0x301, 8), (0x350, 0), (0x302, 400)],
    });
    let mut describe = |variable, bytes| names.describe(&HostData { variable, bytes, ..HostData::default() });
    assert_eq!(describe(12, 400).item(), "item 2 of the 2 that GCC passes (400 bytes)");
    let block = describe(0, 4096);
    assert_eq!((block.item(), block.variable(), block.section(0, 8)), ("a block of 4096 bytes", None, None));
}

#[cfg(feature = "source-lines")]
#[test]
fn symbols_get_their_names_in_the_source() {
    let symbols = ["gravity", "x.0", "main.x", "__mo_MOD_fix", "_QMmoEfix", "_ZN2ns3tabE", "_ZZ1fvE5count"];
    let names = symbols.map(|it| super::variables::source_name(it).unwrap().0);
    assert_eq!(names, ["gravity", "x", "x", "fix", "fix", "ns::tab", "count"]);
}
