//! The clauses of a `target` directive, from its text.

use super::list_item::{ListItem, is_in_word, split, take_brackets, take_word};
use crate::acc_call::AccCall;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Construct {
    /// `target data`, `target enter data` or `target exit data`.
    Data,
    Update,
    Target,
    /// Such as `target teams`.
    Combined,
}

/// The values are those of GCC's `enum gomp_map_kind`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MapType {
    Alloc = 0,
    To = 1,
    From = 2,
    ToFrom = 3,
    /// OpenACC's `present`.
    Present = 6,
    Delete = 7,
    /// OpenACC's `no_create`.
    IfPresent = 0x0b,
    Release = 0x17,
}

pub struct Directive {
    pub construct: Construct,
    pub openacc: AccCall,
    pub is_fortran: bool,
    /// Whether a loop follows it.
    pub has_loop: bool,
    /// The items of `map`, `to` and `from`. A type that is a macro, or that depends on the construct, is `None`.
    pub mapped: Vec<(ListItem, Option<MapType>)>,
    /// Those of `reduction`, `lastprivate` and `linear`, which a combined construct maps `tofrom`.
    pub results: Vec<ListItem>,
    /// Those of the clauses that keep a variable from being mapped.
    pub private: Vec<ListItem>,
    /// Its `device` clause.
    pub device: Option<String>,
    /// Whether it has `nowait` or `depend`.
    pub is_task: bool,
    /// The identifiers in a region, each once.
    pub used: Vec<String>,
}

/// The words of a directive in lower case, each with what is in its brackets.
pub fn clauses(text: &str) -> Option<Vec<(String, Option<&str>)>> {
    let (mut rest, mut clauses) = (text.trim(), Vec::new());
    while !rest.is_empty() {
        let name = take_word(&mut rest).to_lowercase();
        clauses.push((Some(name).filter(|it| !it.is_empty())?, take_brackets(&mut rest, '(')));
        rest = rest.trim_start_matches([',', ' ']);
    }
    Some(clauses)
}

impl Directive {
    /// One of OpenMP's, without clauses.
    pub fn new(construct: Construct, is_fortran: bool) -> Self {
        let (openacc, has_loop, mapped, results, private, device, is_task, used) = Default::default();
        Self { construct, openacc, is_fortran, has_loop, mapped, results, private, device, is_task, used }
    }

    /// `text` is what follows `omp`, as one line without comments.
    pub fn parse(text: &str, is_fortran: bool) -> Option<Self> {
        let clauses = clauses(text)?;
        let words = String::from_iter(clauses.iter().take_while(|it| it.1.is_none()).map(|it| it.0.replace('_', "")));
        let words = words.strip_prefix("target")?;
        let is = |names: &[&str]| names.iter().any(|name| words.starts_with(name));
        let construct = match () {
            _ if is(&["data", "enterdata", "exitdata"]) => Construct::Data,
            _ if is(&["update"]) => Construct::Update,
            _ if is(&["teams", "parallel", "simd", "loop"]) => Construct::Combined,
            _ => Construct::Target,
        };
        let has_loop = ["distribute", "do", "for", "simd", "loop"].iter().any(|it| words.contains(it));
        let (mut mapped, mut results, mut private) = (Vec::new(), Vec::new(), Vec::new());
        let items = |list| split(list, ',').into_iter().map(|it| ListItem::parse(&tidy(it), is_fortran));
        for (name, arguments) in &clauses {
            let parts = split(arguments.unwrap_or_default(), ':');
            let (list, modifiers) = parts.split_last()?;
            match name.as_str() {
                "map" => {
                    let default = (!is(&["enterdata", "exitdata"])).then_some(MapType::ToFrom);
                    let map_type = map_type(modifiers.first().unwrap_or(&""), default);
                    mapped.extend(items(*list).map(|it| (it, map_type)));
                }
                "to" => mapped.extend(items(list).map(|it| (it, Some(MapType::To)))),
                "from" => mapped.extend(items(list).map(|it| (it, Some(MapType::From)))),
                "reduction" | "in_reduction" | "lastprivate" => results.extend(items(list)),
                "linear" => results.extend(items(parts[0])),
                "private" | "firstprivate" | "is_device_ptr" | "has_device_addr" => private.extend(items(list)),
                _ => {}
            }
        }
        let device = clauses.iter().find(|it| it.0 == "device").and_then(|it| Some(format!("device({})", tidy(it.1?))));
        let is_task = clauses.iter().any(|it| ["nowait", "depend"].contains(&it.0.as_str()));
        Some(Self { has_loop, mapped, results, private, device, is_task, ..Self::new(construct, is_fortran) })
    }

    pub fn is_region(&self) -> bool {
        matches!(self.construct, Construct::Target | Construct::Combined)
    }
}

fn map_type(modifiers: &str, mut found: Option<MapType>) -> Option<MapType> {
    for word in split(modifiers, ',').into_iter().flat_map(|it| split(it, ' ')) {
        found = match take_word(&mut word.to_lowercase().as_str()) {
            "alloc" => return Some(MapType::Alloc),
            "to" => return Some(MapType::To),
            "from" => return Some(MapType::From),
            "tofrom" => return Some(MapType::ToFrom),
            "delete" => return Some(MapType::Delete),
            "release" => return Some(MapType::Release),
            "" | "always" | "close" | "present" | "mapper" | "iterator" => found,
            _ => None,
        };
    }
    found
}

/// Removes the spaces inside brackets and around a section's colon, as clang does when it prints an item.
pub fn tidy(item: &str) -> String {
    let mut text = String::new();
    for word in item.split_whitespace() {
        let is_condition = text.contains('?');
        let is_joined = text.is_empty()
            || text.ends_with(['[', '(', '%']) && !text.ends_with(" %")
            || word.starts_with([']', ')'])
            || word.starts_with('[') && text.ends_with(is_in_word)
            || !is_condition && (text.ends_with(':') || word.starts_with(':'));
        text.extend([if is_joined { "" } else { " " }, word]);
    }
    text
}
