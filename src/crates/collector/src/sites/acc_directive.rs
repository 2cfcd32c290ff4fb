//! The clauses of an OpenACC directive, and the host data in a call of an OpenACC routine, from their text.

use super::directive::{Construct, Directive, MapType, clauses, tidy};
use super::list_item::{ListItem, is_in_word, split, take_brackets, take_word};
use crate::acc_call::AccCall;

/// By the start of a directive's words, without spaces and underscores.
const DIRECTIVES: [(&str, AccCall); 9] = [
    ("parallel", AccCall::Parallel),
    ("kernels", AccCall::Kernels),
    ("serial", AccCall::Serial),
    ("data", AccCall::Data),
    ("hostdata", AccCall::HostData),
    ("declare", AccCall::Declare),
    ("enterdata", AccCall::EnterData),
    ("exitdata", AccCall::ExitData),
    ("update", AccCall::Update),
];

/// The routines that are given host data, each with the index of that argument.
const ROUTINES: [(AccCall, usize); 11] = [
    (AccCall::Copyin, 0),
    (AccCall::Create, 0),
    (AccCall::Copyout, 0),
    (AccCall::CopyoutFinalize, 0),
    (AccCall::Delete, 0),
    (AccCall::DeleteFinalize, 0),
    (AccCall::UpdateDevice, 0),
    (AccCall::UpdateSelf, 0),
    (AccCall::MapData, 0),
    (AccCall::MemcpyToDevice, 1),
    (AccCall::MemcpyFromDevice, 0),
];

/// `text` is what follows `acc`, as one line without comments.
pub fn parse(text: &str, is_fortran: bool) -> Option<Directive> {
    let clauses = clauses(text)?;
    let words = String::from_iter(clauses.iter().take_while(|it| it.1.is_none()).map(|it| it.0.replace('_', "")));
    let &(start, call) = DIRECTIVES.iter().find(|it| words.starts_with(it.0))?;
    let has_loop = words[start.len()..].starts_with("loop");
    let construct = match call {
        _ if call.is_compute() && has_loop => Construct::Combined,
        _ if call.is_compute() => Construct::Target,
        AccCall::Update => Construct::Update,
        _ => Construct::Data,
    };
    let mut directive = Directive { has_loop, openacc: call, ..Directive::new(construct, is_fortran) };
    let is_final = clauses.iter().any(|it| it.0 == "finalize");
    for (name, arguments) in &clauses {
        let list = arguments.and_then(|it| split(it, ':').pop()).into_iter().flat_map(|it| split(it, ','));
        let items = list.map(|it| ListItem::parse(&tidy(it), is_fortran));
        match name.as_str() {
            "reduction" => directive.results.extend(items),
            "private" | "firstprivate" | "deviceptr" => directive.private.extend(items),
            _ => directive.mapped.extend(items.filter_map(|it| Some((it, Some(map_type(name, is_final)?))))),
        }
    }
    Some(directive)
}

/// `is_final` says that the directive has the clause `finalize`.
fn map_type(clause: &str, is_final: bool) -> Option<MapType> {
    Some(match clause.trim_start_matches("present_or_") {
        "copy" | "pcopy" => MapType::ToFrom,
        "copyin" | "pcopyin" | "device" => MapType::To,
        "copyout" | "pcopyout" | "self" | "host" => MapType::From,
        "create" | "pcreate" => MapType::Alloc,
        "present" => MapType::Present,
        "no_create" => MapType::IfPresent,
        "delete" if is_final => MapType::Delete,
        "delete" => MapType::Release,
        _ => return None,
    })
}

/// The call in a line of code, if that names only one routine of OpenACC's. Its item is the host's data.
pub fn parse_call(line: &str, is_fortran: bool) -> Option<Directive> {
    let lower = line.to_ascii_lowercase();
    let mut starts = lower.match_indices("acc_").map(|it| it.0).filter(|&at| !line[..at].ends_with(is_in_word));
    let is_call = |&at: &usize| line[at..].trim_start_matches(is_in_word).trim_start().starts_with('(');
    let mut rest = &line[starts.find(is_call).filter(|_| !starts.any(|at| is_call(&at)))?..];
    let name = take_word(&mut rest).to_lowercase().replace("_present_or_", "_").replace("_pc", "_c");
    let &(call, index) = ROUTINES.iter().find(|it| it.0.name() == name.trim_end_matches("_async"))?;
    let argument = *split(take_brackets(&mut rest, '(')?, ',').get(index)?;
    // The address of a variable, or of its first element, stands for that variable.
    let addressed = argument.strip_prefix('&').map(|it| it.strip_suffix("[0]").unwrap_or(it));
    let argument = addressed.filter(|it| !it.ends_with(']')).unwrap_or(argument);
    let item = ListItem::parse(&tidy(argument), is_fortran);
    // An element stands for the data that starts with it, which is no list item.
    let is_element = !item.section.is_empty() && item.section.iter().all(|bounds| bounds.len() == 1);
    let mapped = Vec::from_iter((!item.path.is_empty() && !is_element).then_some((item, None)));
    Some(Directive { mapped, openacc: call, ..Directive::new(Construct::Data, is_fortran) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn items(directive: Directive) -> (AccCall, Vec<(String, Option<MapType>)>) {
        (directive.openacc, directive.mapped.into_iter().map(|it| (it.0.text, it.1)).collect())
    }

    #[test]
    fn clauses_have_their_map_types() {
        let typed = |list: &[(&str, MapType)]| Vec::from_iter(list.iter().map(|it| (it.0.to_string(), Some(it.1))));
        let region = parse("parallel loop gang pcopyin(readonly: a[0:n], b) present(c) async(1)", false).unwrap();
        let expected = typed(&[("a[0:n]", MapType::To), ("b", MapType::To), ("c", MapType::Present)]);
        assert!(region.has_loop && items(region) == (AccCall::Parallel, expected));
        let exit = parse("EXIT DATA delete(u(1:n)) finalize", true).unwrap();
        assert_eq!(items(exit), (AccCall::ExitData, typed(&[("u(1:n)", MapType::Delete)])));
        assert!(["loop gang", "end parallel", "wait(1)", "routine seq"].iter().all(|it| parse(it, true).is_none()));
    }

    #[test]
    fn only_a_certain_argument_names_a_routines_data() {
        let named = |line, is_fortran| parse_call(line, is_fortran).map(items).map(|it| (it.0, it.1.first().cloned()));
        let with = |call, text: &str| Some((call, Some((text.into(), None))));
        assert_eq!(named("d = acc_pcopyin(grid->u, n * 8);", false), with(AccCall::Copyin, "grid->u"));
        assert_eq!(named("acc_memcpy_to_device(d, &s, sizeof s);", false), with(AccCall::MemcpyToDevice, "s"));
        assert_eq!(named("acc_delete(&a[0], 8);", false), with(AccCall::Delete, "a"));
        assert_eq!(named("CALL ACC_UPDATE_SELF_ASYNC(t(2:5), 1)", true), with(AccCall::UpdateSelf, "t(2:5)"));
        for (line, is_fortran) in
            [("acc_create(a + 1, 8)", false), ("acc_create(&a[1], 8)", false), ("acc_create(a(2), 8)", true)]
        {
            assert_eq!(named(line, is_fortran), Some((AccCall::Create, None)), "{line}");
        }
        assert_eq!(
            [named("acc_copyin(a, 8), acc_copyin(b, 8);", false), named("my_acc_copyin(a)", false)],
            [None, None]
        );
    }
}
