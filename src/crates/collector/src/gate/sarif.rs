//! The checker's findings as SARIF 2.1.0, which code review tools show at their source lines.

use crate::summary::{Check, CheckFinding, Site, title};
use crate::text::Plain;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

const SCHEMA: &str = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
/// The name by which locations refer to the root.
const ROOT: &str = "%SRCROOT%";

/// A whole file. Locations below `root` are relative to it.
pub fn text(check: &Check, root: &Path) -> String {
    let titles = Vec::from_iter(BTreeSet::from_iter(check.findings.iter().map(|finding| finding.title.as_str())));
    let rules = titles.iter().map(|&name| {
        let meaning = title::ALL.iter().find(|it| it.0 == name).map_or(name, |it| it.1);
        let [short, full] = [name, meaning].map(message);
        json!({"id": title::id(name), "shortDescription": short, "fullDescription": full, "help": full})
    });
    let results = check.findings.iter().map(|it| result(it, titles.partition_point(|&name| name < &*it.title), root));
    let run = json!({
        "tool": {"driver": {"name": "ompmem", "version": env!("CARGO_PKG_VERSION"), "rules": Vec::from_iter(rules)}},
        "invocations": [{"executionSuccessful": check.blocks_checked > 0}],
        "originalUriBaseIds": {ROOT: {"uri": format!("file://{}", encoded(&root.join("")))}},
        "results": Vec::from_iter(results),
        "properties": {"blocksChecked": check.blocks_checked, "suppressed": check.suppressed},
    });
    format!("{:#}\n", json!({"$schema": SCHEMA, "version": "2.1.0", "runs": [run]}))
}

fn result(finding: &CheckFinding, rule: usize, root: &Path) -> Value {
    let mut text = format!("{}: {}", finding.title, finding.message.trim_end_matches('.'));
    text.extend(finding.data().map(|data| format!(". Variable: {data}")));
    text.extend(finding.fix.as_ref().map(|fix| format!(". {}", fix.trim_end_matches('.'))));
    let related = finding.places.iter().enumerate().filter_map(|(id, place)| {
        let mut related = location(place.site.as_ref()?, root)?;
        (related["id"], related["message"]) = (id.into(), message(&format!("{}: {}", place.label, place.text())));
        Some(related)
    });
    json!({
        "ruleId": title::id(&finding.title),
        "ruleIndex": rule,
        "level": finding.level,
        "message": message(&(text + ".")),
        "locations": Vec::from_iter(location(&finding.site, root)),
        "relatedLocations": Vec::from_iter(related),
        "occurrenceCount": finding.times.max(1),
        "properties": {"variable": finding.variable, "ranks": finding.ranks},
    })
}

/// SARIF would take `{0}` for a placeholder, and `[i](j)` for a link.
fn message(text: &str) -> Value {
    json!({"text": Plain(text).to_string().replace('{', "{{").replace('}', "}}").replace("](", "] (")})
}

/// Without debug information it is the object.
fn location(site: &Site, root: &Path) -> Option<Value> {
    let path = root.join(site.file.as_ref().or(site.object.as_ref())?);
    // The compiler may have reached the file through `..` or a link.
    let lexical = path.components().fold(PathBuf::new(), |mut path, part| {
        if part == Component::ParentDir {
            _ = path.pop()
        } else {
            path.push(part)
        }
        path
    });
    let real = path.canonicalize().ok();
    let artifact = match [&lexical].into_iter().chain(&real).find_map(|path| path.strip_prefix(root).ok()) {
        Some(relative) => json!({"uri": encoded(relative), "uriBaseId": ROOT}),
        None => json!({"uri": format!("file://{}", encoded(&lexical))}),
    };
    let mut location = json!({"physicalLocation": {"artifactLocation": artifact}});
    if let Some(line) = site.line.filter(|&line| line > 0) {
        location["physicalLocation"]["region"] = json!({"startLine": line});
    }
    if let Some(function) = &site.function {
        location["logicalLocations"] = json!([{"fullyQualifiedName": function, "kind": "function"}]);
    }
    Some(location)
}

/// A path as part of a URI.
fn encoded(path: &Path) -> String {
    let encode = |&byte: &u8| match byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    path.as_os_str().as_encoded_bytes().iter().map(encode).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::summary::Place;

    #[test]
    fn paths_become_uris_and_names_stay_text() {
        let site = |file: &str| Site { file: Some(file.into()), line: Some(3), ..Site::default() };
        let place = |file| Place { label: "open".into(), words: "in".into(), site: Some(site(file)) };
        let finding = CheckFinding {
            title: title::STILL_MAPPED.into(),
            message: "a[i](1) {0} \"\u{1b}".into(),
            site: site("/no/such/build/../src/é #1.c"),
            places: vec![place("./a:b.c"), place("/no/suchlike/x.h")],
            ..CheckFinding::default()
        };
        let file = text(&Check { findings: vec![finding], ..Check::default() }, "/no/such".as_ref());
        let run = &serde_json::from_str::<Value>(&file).unwrap()["runs"][0];
        let result = &run["results"][0];
        assert_eq!(run["originalUriBaseIds"][ROOT]["uri"], "file:///no/such/");
        assert_eq!(result["message"]["text"], r#"still mapped: a[i] (1) {{0}} "\u{{1b}}."#);
        let artifact = |list: &str, index: usize| &result[list][index]["physicalLocation"]["artifactLocation"];
        assert_eq!(artifact("locations", 0), &json!({"uri": "src/%C3%A9%20%231.c", "uriBaseId": ROOT}));
        assert_eq!(artifact("relatedLocations", 0), &json!({"uri": "a%3Ab.c", "uriBaseId": ROOT}));
        assert_eq!(artifact("relatedLocations", 1), &json!({"uri": "file:///no/suchlike/x.h"}));
    }
}
