//! A job's processes side by side.

use super::chart::{Colour, Layers, Quantity, Stack, thinned};
use super::document::{Block, Cell, Table};
use super::time::{kinds, stack};
use crate::outcome::Result;
use crate::report::job;
use collector::summary::{Process, Summary};

const MOST_COLUMNS: usize = 256;

pub fn section(run: &[Summary]) -> Result<Vec<Block>> {
    if run.len() < 2 {
        return Ok(Vec::new());
    }
    let label = |index: usize| job::label(&run[index].process);
    let splits = Vec::from_iter(run.iter().map(Summary::split));
    let busiest = thinned(run.len(), MOST_COLUMNS, |index| splits[index].total() - splits[index].host);
    let times = Vec::from_iter(busiest.into_iter().map(|index| stack(&label(index), splits[index])));
    let fullest = thinned(run.len(), MOST_COLUMNS, |index| job::peak(&run[index])).into_iter();
    let peaks =
        Vec::from_iter(fullest.map(|index| Stack { label: label(index), values: vec![job::peak(&run[index])] }));
    let memory = Layers { quantity: Quantity::Bytes, legend: vec![(Colour::PALETTE[3], "peak device memory".into())] };
    let mut blocks = vec![
        Block::Chart(kinds().columns("The time of each process by kind", &times, None)?),
        Block::Chart(memory.columns("The peak memory of each process", &peaks, None)?),
    ];
    if run.len() > MOST_COLUMNS {
        let words =
            "Each column is one of several neighbours: that with the most time in operations, or the highest peak.";
        blocks.push(Block::Remark(words.into()));
    }
    let rows = run.iter().zip(&splits).map(|(it, &split)| {
        let Process { rank, host, pid, program, .. } = &it.process;
        let rank = rank.map_or_else(Cell::none, |rank| Cell::count(rank.into()));
        let process = Cell::name(format!("{program} ({pid})"));
        let [regions, transfers, allocation, on_host] = split.parts().map(Cell::time);
        let [moved, peak, leaked] = [job::moved, job::peak, job::leaked].map(|bytes| Cell::bytes(bytes(it)));
        let calls = Cell::count(job::total(it).calls);
        [rank, Cell::name(host), process, calls, regions, transfers, allocation, on_host, moved, peak, leaked]
    });
    let headings = [
        ">rank",
        "node",
        "process",
        ">calls",
        ">regions",
        ">transfers",
        ">allocation",
        ">host",
        ">moved",
        ">peak",
        ">never freed",
    ];
    blocks.push(Block::Table(Table::whole("rank-table", headings, rows)));
    Ok(blocks)
}
