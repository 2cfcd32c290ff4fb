//! The syntax of a list item, such as `chunk->u[0:n]` or `s%a(2:5)`.

/// The characters of a text that are outside all brackets, and the outermost brackets themselves.
pub fn outermost(text: &str) -> impl Iterator<Item = (usize, char)> {
    let mut depth = 0usize;
    text.char_indices().filter(move |&(_, c)| {
        depth = depth.saturating_sub(usize::from(")]}".contains(c)));
        let is_outside = depth == 0;
        depth += usize::from("([{".contains(c));
        is_outside
    })
}

/// Splits outside brackets. The colons of `a ? b : c` and `a::b` are no separators.
pub fn split(text: &str, separator: char) -> Vec<&str> {
    let (mut parts, mut start, mut conditions) = (Vec::new(), 0, 0);
    for (at, c) in outermost(text) {
        match c {
            '?' => conditions += 1,
            ':' if text[..at].ends_with(':') || text[at..].starts_with("::") => {}
            ':' if conditions > 0 => conditions -= 1,
            _ if c == separator => parts.push(text[std::mem::replace(&mut start, at + 1)..at].trim()),
            _ => {}
        }
    }
    parts.push(text[start..].trim());
    parts
}

pub fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '$'
}

/// Takes the word at the start of a text.
pub fn take_word<'a>(text: &mut &'a str) -> &'a str {
    let (word, rest) = text.split_at(text.find(|c| !is_in_word(c)).unwrap_or(text.len()));
    *text = rest.trim_start();
    word
}

/// Takes the brackets at the start of a text, and returns what is in them.
pub fn take_brackets<'a>(text: &mut &'a str, open: char) -> Option<&'a str> {
    let (end, _) = outermost(text.starts_with(open).then_some(*text)?).nth(1)?;
    let inside = &text[1..end];
    *text = text[end + 1..].trim_start();
    Some(inside)
}

#[derive(Clone, Default)]
pub struct ListItem {
    pub text: String,
    /// The text without the `section`.
    pub variable: String,
    /// The variable's name and those of the members that follow it. It is empty for any other expression.
    pub path: Vec<String>,
    /// How many subscripts are between the path and the section, as one in `rows[i][0:n]`.
    pub indices: usize,
    /// For each dimension, what its colons separate.
    pub section: Vec<Vec<String>>,
}

impl ListItem {
    pub fn parse(text: &str, is_fortran: bool) -> Self {
        let whole = Self { text: text.into(), variable: text.into(), ..Self::default() };
        let (mut rest, mut path, mut subscripts) = (text.trim_start_matches("::"), Vec::new(), Vec::new());
        loop {
            let name = take_word(&mut rest);
            if name.is_empty() {
                return whole;
            }
            if let Some(qualified) = rest.strip_prefix("::") {
                rest = qualified;
                continue;
            }
            path.push(if is_fortran { name.to_lowercase() } else { name.into() });
            subscripts.clear();
            while let (left, Some(inside)) = (rest.len(), take_brackets(&mut rest, if is_fortran { '(' } else { '[' }))
            {
                subscripts.push((text.len() - left, inside));
            }
            match ["->", ".", "%"].iter().find_map(|access| rest.strip_prefix(access)) {
                Some(member) => rest = member.trim_start(),
                None if rest.is_empty() => break,
                None => return whole,
            }
        }
        let first_range = subscripts.iter().position(|it| split(it.1, ':').len() > 1);
        let indices = if is_fortran { 0 } else { first_range.unwrap_or(subscripts.len().saturating_sub(1)) };
        let dimensions = subscripts[indices..].iter().flat_map(|it| split(it.1, ','));
        let bounds = |it: &str| {
            let it = if is_fortran { it.replace("::", ": :") } else { it.into() };
            split(&it, ':').into_iter().map(String::from).collect()
        };
        let variable = text[..subscripts.get(indices).map_or(text.len(), |it| it.0)].trim_end().into();
        Self { variable, path, indices, section: dimensions.map(bounds).collect(), ..whole }
    }
}

/// The value of a decimal literal. In C, one with a leading zero is octal.
pub fn literal(text: &str) -> Option<i64> {
    text.parse().ok().filter(|_| text == "0" || !text.starts_with('0'))
}
