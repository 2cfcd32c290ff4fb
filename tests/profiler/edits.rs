//! Applies a summary's edits to a source file, as a user who follows them to the letter would.

use serde_json::Value;
use std::collections::BTreeMap;

/// The edits of all its changes.
pub fn of(summary: &Value) -> Vec<Value> {
    let changes = summary["changes"].as_array().unwrap();
    changes.iter().flat_map(|change| change["edits"].as_array().unwrap().clone()).collect()
}

pub fn apply(source: &str, edits: &[Value]) -> String {
    let mut lines = Vec::from_iter(source.lines().map(String::from));
    let mut added = BTreeMap::<_, String>::new();
    for edit in edits {
        let (index, text) = (edit["line"].as_u64().unwrap() as usize - 1, edit["text"].as_str().unwrap());
        assert!(!edit["note"].to_string().contains("braces"), "{edit}");
        match edit["action"].as_str().unwrap() {
            action @ ("before" | "after") => *added.entry((index, action)).or_default() += &format!("{text}\n"),
            action => {
                let mut directive = std::mem::take(&mut lines[index]);
                for next in &mut lines[index + 1..] {
                    let Some(start) = directive.strip_suffix('\\') else { break };
                    directive = format!("{start}{}", std::mem::take(next));
                }
                lines[index] = match text.strip_suffix(')').filter(|_| action == "clause") {
                    Some(clause) => {
                        let items = clause.split_once(": ").or(clause.split_once('(')).unwrap().1;
                        format!("{} {text}", without(&directive, items))
                    }
                    None => Some(without(&directive, text)).filter(|it| it.contains('(')).unwrap_or_default(),
                };
            }
        }
    }
    let beside = |index, side| added.get(&(index, side)).map_or("", String::as_str);
    let line = |(index, line)| format!("{}{line}\n{}", beside(index, "before"), beside(index, "after"));
    lines.iter().enumerate().map(line).collect()
}

/// The directive without these items, and without the clauses that had no others.
fn without(directive: &str, items: &str) -> String {
    let variable = |item: &str| item.split(['[', '(']).next().unwrap().trim().to_owned();
    let gone = Vec::from_iter(items.split(',').map(variable));
    let clause = |clause: &str| {
        let Some((start, inside)) = clause.strip_suffix(')').and_then(|it| it.split_once('(')) else {
            return clause.to_owned();
        };
        let (map_type, list) = inside.split_at(if start.ends_with("map") { inside.find(':').unwrap() + 1 } else { 0 });
        match Vec::from_iter(list.split(',').filter(|item| !gone.contains(&variable(item)))).join(",") {
            kept if kept.is_empty() => start.rsplit_once(' ').unwrap().0.to_owned(),
            kept => format!("{start}({map_type}{kept})"),
        }
    };
    directive.split_inclusive(')').map(clause).collect()
}
