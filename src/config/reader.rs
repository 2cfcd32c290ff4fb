//! Parsing environment variables, with a message for each bad one.

pub(super) fn variable(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().into_owned())
}

/// Parses variables, and collects a message for each bad one.
pub(super) struct Reader<'a> {
    pub(super) variable: &'a dyn Fn(&str) -> Option<String>,
    pub(super) problems: Vec<String>,
}

impl Reader<'_> {
    /// An empty value counts as unset. `parse` says what it expected.
    pub(super) fn get<T>(&mut self, name: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        let value = (self.variable)(name)?;
        let text = Some(value.trim()).filter(|text| !text.is_empty())?;
        let parsed = parse(text);
        if let Err(expected) = &parsed {
            self.problems.push(format!("{name}={value:?} is ignored: expected {expected}"));
        }
        parsed.ok()
    }
}

/// A parser for one of these words, each with its value.
pub(super) fn one_of<T: Copy>(choices: &[(&str, T)]) -> impl Fn(&str) -> Result<T, String> {
    |text| {
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
        let names = || Vec::from_iter(choices.iter().map(|&(name, _)| name)).join(", ");
        found.map(|&(_, value)| value).ok_or_else(|| format!("one of {}", names()))
    }
}

pub(super) fn switch(text: &str) -> Result<bool, String> {
    one_of(&[("on", true), ("off", false), ("true", true), ("false", false), ("1", true), ("0", false)])(text)
}

/// A parser for a number from `least` to `most`.
pub(super) fn number(least: usize, most: usize) -> impl Fn(&str) -> Result<usize, String> {
    move |text| {
        text.parse().ok().filter(|n| (least..=most).contains(n)).ok_or(format!("a number from {least} to {most}"))
    }
}

/// Reads a size such as `4096`, `64K` or `2 GiB`; the units are powers of 1024.
/// The error completes the words "expected …".
pub fn parse_size(text: &str) -> Result<usize, String> {
    let text = text.trim().to_lowercase();
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match unit.trim() {
        "" | "b" => Some(0),
        "k" | "kb" | "kib" => Some(10),
        "m" | "mb" | "mib" => Some(20),
        "g" | "gb" | "gib" => Some(30),
        _ => None,
    };
    let size = shift.and_then(|shift| digits.parse::<usize>().ok()?.checked_mul(1 << shift));
    size.ok_or("a whole number of bytes, with K, M or G for powers of 1024, such as 512M".into())
}
