//! What an OpenMP or OpenACC directive applies to.

use super::host_code::is_in;
use super::tree::Kind;
use crate::sites::directive::clauses;
use crate::sites::lines::{Line, Sentinel};

/// The words that start directives, without spaces, each before any that it starts with. Fortran needs no spaces.
const STANDALONE: &str = "enterdata exitdata update barrier taskwait taskyield flush cancel declare threadprivate \
    requires depobj scan interop error nothing allocate begin assumes groupprivate wait init shutdown \
    set routine cache";
const WITH_BODY: &str = "target data hostdata teams parallel kernels serial sections section single masked master \
    critical taskgroup task atomic ordered workshare workdistribute scope dispatch assume";
const WITH_LOOP: &str = "distribute do for simd loop tile unroll";

pub struct Pragma {
    /// Such as `target`, `teams` and `loop`, without `end`. Empty for a directive that is not known.
    pub words: Vec<&'static str>,
    pub is_end: bool,
    /// `Other` if it has no body.
    pub kind: Kind,
    pub has_loop: bool,
    /// How many loops must be perfectly nested, if a clause says so.
    pub collapsed: u32,
}

impl Pragma {
    pub fn of(line: &Line) -> Option<Self> {
        let sentinel = line.sentinel?;
        let text = line.text.to_lowercase();
        let joined = text.replace([' ', '_'], "");
        let is_end = joined.starts_with("end");
        let (mut rest, mut words) = (joined.strip_prefix("end").unwrap_or(&joined), Vec::new());
        let known = || [STANDALONE, WITH_BODY, WITH_LOOP].into_iter().flat_map(str::split_whitespace);
        while let Some(word) = known().find(|it| rest.starts_with(it)) {
            words.push(word);
            rest = &rest[word.len()..];
        }
        let kind = match words[..] {
            _ if is_end => Kind::Other,
            [word, ..] if is_in(STANDALONE, word) => Kind::Other,
            ["target", "enterdata" | "exitdata" | "update", ..] => Kind::Other,
            ["ordered", "do", ..] => Kind::Other,
            ["ordered"] if rest.starts_with("depend") => Kind::Other,
            ["data" | "hostdata", ..] | ["target", "data", ..] => Kind::Data,
            ["target" | "kernels" | "serial", ..] => Kind::Region,
            ["parallel", ..] if sentinel == Sentinel::Acc => Kind::Region,
            _ => Kind::Pragma,
        };
        let has_loop = words.iter().any(|it| is_in(WITH_LOOP, it));
        let counts = clauses(&text).unwrap_or_default().into_iter().filter_map(|(name, argument)| match &*name {
            "collapse" | "ordered" | "tile" | "sizes" => {
                Some(argument?.trim().parse().ok().filter(|_| name == "collapse").unwrap_or(u32::MAX))
            }
            _ => None,
        });
        Some(Self { is_end, kind, has_loop, collapsed: counts.max().unwrap_or(0), words })
    }
}
