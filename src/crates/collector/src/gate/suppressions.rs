//! Suppressions files. A line is `FINDING VARIABLE FILE[:FUNCTION|:LINE]`; `docs/check-in-ci.md` has the rules.

use crate::summary::{CheckFinding, Site, title};
use crate::text::{bare, fitted};
use process::descriptor::identity;
use process::rank::Job;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

/// Stands for a variable or a file that is not known.
const UNKNOWN: &str = "-";
const HEADING: &str = "# Suppressions for ompmem's checker: FINDING VARIABLE FILE[:FUNCTION|:LINE]\n";

#[derive(Default)]
pub struct Suppressions(Vec<Rule>);

/// Each field may have wildcards.
struct Rule {
    finding: String,
    variable: String,
    file: String,
    /// A function or a line.
    within: Option<String>,
}

impl Suppressions {
    pub(super) fn read(path: &Path) -> Result<Self, String> {
        let mut bytes = Vec::new();
        let read = path.metadata().and_then(|metadata| match metadata.is_file() {
            true => File::open(path).and_then(|mut file| {
                // Another rank may be adding to it. Some file systems have no locks.
                let _ = file.lock_shared();
                file.read_to_end(&mut bytes)
            }),
            false => Err(io::Error::other("it is not a regular file, which every process of the run could read")),
        });
        read.map_err(|error| format!("cannot read the suppressions in {}: {error}", path.display()))?;
        Self::parse(&bytes).map_err(|problem| format!("{}:{problem}", path.display()))
    }

    /// The error starts with the line's number.
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, String> {
        if bytes.contains(&0) {
            return Err("1: this is UTF-16, or no text at all; save it as UTF-8".into());
        }
        // Files that were joined have a byte-order mark each.
        let text = String::from_utf8_lossy(bytes).replace('\u{feff}', "").replace("\r\n", "\n");
        let rules = text.split(['\n', '\r']).zip(1..).filter_map(|(line, number)| {
            let words = Vec::from_iter(line.split_whitespace().take_while(|word| !word.starts_with('#')));
            (!words.is_empty()).then(|| Rule::parse(&words).map_err(|problem| format!("{number}: {problem}")))
        });
        rules.collect::<Result<_, _>>().map(Self)
    }

    pub fn has(&self, finding: &CheckFinding) -> bool {
        self.0.iter().any(|rule| rule.matches(finding))
    }
}

impl Rule {
    fn parse(words: &[&str]) -> Result<Self, String> {
        let form = "a line is FINDING VARIABLE FILE[:FUNCTION|:LINE], with * for any text or for a space in a name";
        let [finding @ .., variable, site] = words else { return Err(format!("two fields are missing: {form}")) };
        let is_known = |finding: &str| title::ALL.iter().any(|(title, _)| fits(finding, &title::id(title)));
        let id = |words: &[&str]| words.join("-").replace('_', "-").to_lowercase();
        if !is_known(&id(finding)) {
            let starts_with_finding = (1..=words.len()).any(|count| is_known(&id(&words[..count])));
            return Err(match starts_with_finding || finding.is_empty() {
                true => format!("`{}` does not have three fields: {form}", fitted(&words.join(" "), 80)),
                false => {
                    let all = Vec::from_iter(title::ALL.iter().map(|(title, _)| title::id(title))).join(", ");
                    format!("`{}` is not a finding: {form}. The findings are {all}", fitted(&finding.join(" "), 80))
                }
            });
        }
        let (file, within) = site.split_once(':').map_or((*site, None), |(file, within)| (file, Some(within)));
        let has_third_part = within.is_some_and(|it| it.replace("::", "").contains(':') || it.starts_with(':'));
        if file.is_empty() || within == Some("") || has_third_part {
            return Err(format!("`{}` is not a site: write FILE, FILE:FUNCTION or FILE:LINE", fitted(site, 80)));
        }
        let file = file.trim_start_matches("./").into();
        Ok(Self { finding: id(finding), variable: variable.to_string(), file, within: within.map(Into::into) })
    }

    fn matches(&self, CheckFinding { title, variable, item, site, .. }: &CheckFinding) -> bool {
        let is_variable = fits(&self.variable, variable.as_deref().unwrap_or(UNKNOWN))
            || item.as_ref().is_some_and(|item| fits(&self.variable, &item.replace(' ', "")));
        let path = file(site);
        let mut ends = path.match_indices('/').map(|(at, _)| &path[at + 1..]).chain([path]);
        let is_within = |within: &String| {
            let mut names = function(site).into_iter().chain(site.function.as_deref().map(bare));
            site.line.is_some_and(|line| within.parse() == Ok(line))
                || within == "*"
                || names.any(|it| fits(within, &it))
        };
        fits(&self.finding, &title::id(title))
            && is_variable
            && ends.any(|end| fits(&self.file, end))
            && self.within.as_ref().is_none_or(is_within)
    }
}

/// Without debug information the object stands for it.
fn file(site: &Site) -> &str {
    site.file.as_deref().or(site.object.as_deref()).unwrap_or(UNKNOWN)
}

/// Without what a compiler adds for a part that it has outlined, which changes with edits.
fn function(site: &Site) -> Option<String> {
    let name = bare(site.function.as_ref()?);
    name.split('.').next().filter(|name| !name.is_empty() && !name.starts_with("__omp_")).map(Into::into)
}

/// Whether the text is the pattern, in which `*` is any text.
fn fits(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = text.strip_prefix(start).and_then(|text| text.strip_suffix(end));
    inner.and_then(|inner| middle.split('*').try_fold(inner, |text, part| Some(text.split_once(part)?.1))).is_some()
}

/// The line that suppresses a finding. It has no line number and no folder, so it holds after edits and in other trees.
fn line(CheckFinding { title, variable, site, .. }: &CheckFinding) -> String {
    let field = |text: &str, reserved: &[char]| {
        text.replace(|c: char| c.is_whitespace() || c.is_control() || c == '\u{feff}' || reserved.contains(&c), "*")
    };
    let variable = field(variable.as_deref().unwrap_or(UNKNOWN), &['#']);
    let file = field(file(site).rsplit('/').next().unwrap_or(UNKNOWN), &['#', ':']);
    // A single colon would start a third part.
    let function = function(site).filter(|name| !name.replace("::", "").contains(':'));
    let function = function.map(|name| format!(":{}", field(&name, &[]))).unwrap_or_default();
    format!("{:25} {variable:15} {file}{function}\n", title::id(title))
}

/// Opens a file to add to, for this process alone, and reads it.
fn open(path: &Path) -> io::Result<(File, Vec<u8>)> {
    let (mut file, mut bytes) = (File::options().read(true).append(true).create(true).open(path)?, Vec::new());
    // Some cluster file systems have no locks, which is no reason to write nothing.
    let _ = file.lock();
    file.read_to_end(&mut bytes)?;
    Ok((file, bytes))
}

/// Empties the file for a new run, unless it is that run's `input` too, or another rank may have added to it.
pub(super) fn begin(path: &Path, input: Option<&Path>, job: Job) -> io::Result<()> {
    let (mut file, bytes) = open(path)?;
    let launch = job.id.filter(|_| job.rank.is_some()).map(|id| format!("# From the ranks of job {id:016x}\n"));
    let is_shared = match &launch {
        Some(launch) => String::from_utf8_lossy(&bytes).contains(launch),
        None => job.rank.is_some() && !bytes.is_empty(),
    };
    let is_input =
        input.and_then(|input| identity(File::open(input).ok()?)).is_some_and(|it| identity(&file) == Some(it));
    if is_shared || is_input {
        return Ok(());
    }
    file.set_len(0)?;
    file.write_all([HEADING, &launch.unwrap_or_default()].concat().as_bytes())
}

pub(super) fn add<'a>(path: &Path, findings: impl Iterator<Item = &'a CheckFinding>) -> io::Result<()> {
    let (mut file, bytes) = open(path)?;
    let known = Suppressions::parse(&bytes).map_err(|problem| io::Error::other(format!("line {problem}")))?;
    let lines = BTreeSet::from_iter(findings.filter(|finding| !known.has(finding)).map(line));
    let mut text = String::from_iter(lines);
    if !text.is_empty() && bytes.last().is_some_and(|&last| last != b'\n') {
        text.insert(0, '\n');
    }
    let has_crlf = bytes.windows(2).any(|pair| pair == b"\r\n");
    file.write_all(if has_crlf { text.replace('\n', "\r\n") } else { text }.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn finding(file: &str, function: &str) -> CheckFinding {
        let site = Site { file: Some(file.into()), function: Some(function.into()), line: Some(12), ..Site::default() };
        let (variable, item) = (Some("rho".into()), Some("rho[0:n + 1]".into()));
        CheckFinding { title: title::STALE_ON_DEVICE.into(), variable, item, site, ..CheckFinding::default() }
    }

    fn suppresses(text: &str, finding: &CheckFinding) -> bool {
        Suppressions::parse(text.as_bytes()).unwrap().has(finding)
    }

    #[test]
    fn a_line_matches_by_finding_variable_and_site() {
        let finding = finding("/home/me/src/flux.cpp", "Grid<int>::step(int) [clone ._omp_fn.0]");
        for text in [
            "* * *",
            "stale-on-device rho flux.cpp",
            "Stale on device rho[0:n+1] src/flux.cpp:12",
            "stale_on_* r*o ./src/*.cpp:Grid::step # why",
            "* * /home/*:*step",
            "\u{feff}# a comment\r\n\r\n \t*\trho\u{a0}flux.cpp:* \r\n",
            "leak * *\r* * flux.cpp",
        ] {
            assert!(suppresses(text, &finding), "{text}");
        }
        for text in ["", "#* * *", "leak * *", "* rh *", "* - *", "* * lux.cpp", "* * *:1", "* * *:step", "* rh*ho *"] {
            assert!(!suppresses(text, &finding), "{text}");
        }
    }

    #[test]
    fn a_bad_line_is_named() {
        for (text, problem) in [
            ("\r\n# x\r\nleak", "3: two fields are missing"),
            ("leak a.c", "1: `leak a.c` does not have three fields"),
            ("stale on device rho", "1: `stale on device rho` does not have three fields"),
            ("leak x my file.c", "1: `leak x my file.c` does not have three fields"),
            ("leek * *", "1: `leek` is not a finding"),
            ("leak * a.c:", "1: `a.c:` is not a site"),
            ("leak * a.c:main:3", "1: `a.c:main:3` is not a site"),
            ("l\0e\0", "1: this is UTF-16"),
        ] {
            let found = Suppressions::parse(text.as_bytes()).err().unwrap();
            assert!(found.starts_with(problem), "{found}");
        }
    }

    #[test]
    fn a_written_line_matches_its_finding_wherever_the_code_moves() {
        let unknown = CheckFinding { title: title::LEAK.into(), ..CheckFinding::default() };
        assert!(suppresses(&line(&unknown), &unknown));
        for (file, function, moved_function) in [
            ("flux.c", "step._omp_fn.0", "step._omp_fn.3"),
            ("#my flux:2\n.c", "main::{lambda(int)#1}::operator()(int) const", "main::{lambda(int)#1}::operator()()"),
            ("flux.c", "__omp_offloading_30_f1_step_l12", "__omp_offloading_30_a2_step_l19"),
            ("flux.f90", "__grid_MOD_step", "_QMgridPstep"),
        ] {
            let (text, mut moved) = (line(&finding(file, function)), finding(&format!("/ci/{file}"), moved_function));
            moved.site.line = Some(19);
            assert!(suppresses(&text, &moved) && !suppresses(&text, &finding("other.c", function)), "{text}");
            assert!(!suppresses(&text, &CheckFinding { variable: Some("u".into()), item: None, ..moved }), "{text}");
        }
        assert!(!suppresses(&line(&finding("flux.c", "step")), &finding("flux.c", "setup")));
    }
}
