//! What a summary lacks.

use crate::setup::Stage;
use crate::summary::UNFINISHED_NOTE;

/// A part of a library's path, the runtime whose watching makes it no concern, and what is missed otherwise.
const LIBRARIES: [(&str, Option<&str>, &str); 4] = [
    (
        "/libomptarget.so",
        Some("libomptarget"),
        "What libomptarget allocates and moves for directives: it has no OMPT, or it started before the profiler.",
    ),
    (
        "/libgomp-plugin-",
        Some("libgomp"),
        "What libgomp allocates and moves for directives: it started before the profiler, or is a second copy.",
    ),
    ("/libcudart.so", None, "The memory that the program allocates and moves through CUDA's own runtime."),
    ("/libnvomp.so", None, "The directives of NVIDIA's OpenMP runtime."),
];

const KILLED_NOTE: &str = "The end of the run: the process was killed, or left by `_exit` or `exec`. What it had \
                           allocated counts as never freed.";

/// What is known so far to be missing from one process's summary.
#[derive(Default)]
pub struct BlindSpots {
    pid: u32,
    is_loaded: [bool; LIBRARIES.len()],
    /// The OpenMP runtimes whose own allocations and transfers are recorded.
    pub watched: Vec<String>,
    notes: Vec<String>,
}

impl BlindSpots {
    pub fn new(pid: u32) -> Self {
        let mut blind_spots = Self { pid, ..Self::default() };
        blind_spots.look();
        blind_spots
    }

    /// Notes the libraries that the process has now.
    pub fn look(&mut self) {
        let maps = std::fs::read(format!("/proc/{}/maps", self.pid)).unwrap_or_default();
        let maps = String::from_utf8_lossy(&maps);
        self.is_loaded.iter_mut().zip(LIBRARIES).for_each(|(is_loaded, (path, ..))| *is_loaded |= maps.contains(path));
    }

    pub fn add(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub fn notes(&self, stage: Stage, is_overfull: bool) -> Vec<String> {
        let is_missed =
            |runtime: Option<&str>| runtime.is_none_or(|runtime| self.watched.iter().all(|it| it != runtime));
        let libraries = LIBRARIES.iter().zip(self.is_loaded).filter(|(it, is_loaded)| *is_loaded && is_missed(it.1));
        let forgotten =
            is_overfull.then_some("Some repeats: there were more different blocks and transfers than are remembered.");
        let missing_end = match stage {
            Stage::Running => Some(UNFINISHED_NOTE),
            Stage::Killed => Some(KILLED_NOTE),
            Stage::Exited => None,
        };
        let notes = missing_end.into_iter().chain(libraries.map(|(it, _)| it.2)).chain(forgotten);
        notes.map(String::from).chain(self.notes.iter().cloned()).collect()
    }
}
