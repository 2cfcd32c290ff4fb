//! The table of arrays. Its figures are rounded further than others, to leave room for the names.

use crate::summary::arrays::Array;
use crate::summary::site::callers;
use crate::text::{Page, Row, fitted, short_size, short_time, without_section};

/// The most columns for an array's name.
const NAME: usize = 26;

/// A site shows at most `most_callers`.
pub fn print(page: &mut Page, arrays: &[Array], most_callers: usize) {
    let or_none = |figure, show: fn(u64) -> String| if figure == 0 { "-".into() } else { show(figure) };
    let rows = arrays.iter().map(|it| {
        let place = it.site.place().unwrap_or("unknown".into());
        let with_role = |place: &str| it.role.as_ref().map_or(place.into(), |role| format!("{role}; {place}"));
        let cells = [
            fitted(it.variable.as_deref().map_or("(no name)", without_section), NAME),
            or_none(it.bytes, short_size),
            it.allocations.calls.to_string(),
            it.uploads.calls.to_string(),
            it.downloads.calls.to_string(),
            or_none(it.total().bytes, short_size),
            or_none(it.total().nanoseconds, short_time),
            or_none(it.saving_nanoseconds, short_time),
            with_role(&place),
        ];
        Row { cells, shorter: it.role.clone(), further: callers(&it.site).take(most_callers).collect() }
    });
    let last = if arrays.iter().any(|it| it.role.is_some()) { "role; first mapped at" } else { "first mapped at" };
    let headings = ["array", ">size", ">maps", ">up", ">down", ">moved", ">time", ">saving", last];
    page.table("Arrays, the costliest first", headings, rows);
}
