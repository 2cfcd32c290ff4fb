//! The directives and clauses that a finding's text names, in the words of OpenMP and of OpenACC.

/// Each text is the start of a clause, up to its list item.
pub struct Clauses {
    pub update_to: &'static str,
    pub update_from: &'static str,
    pub enter: &'static str,
    pub delete: &'static str,
    pub to: &'static str,
    pub from: &'static str,
    pub tofrom: &'static str,
    /// For a clause of any type. Without it, only the item is written.
    pub any: Option<&'static str>,
    /// Those that copy also what is present.
    pub always_to: Option<&'static str>,
    pub always_from: &'static str,
    /// The bare names of the clauses that upload, that download, and of any.
    pub names: [&'static str; 3],
}

pub const OPENMP: Clauses = Clauses {
    update_to: "target update to(",
    update_from: "target update from(",
    enter: "target enter data map(to: ",
    delete: "target exit data map(delete: ",
    to: "map(to: ",
    from: "map(from: ",
    tofrom: "map(tofrom: ",
    any: Some("map("),
    always_to: Some("map(always, to: "),
    always_from: "map(always, from: ",
    names: ["`to`", "`from`", "`map`"],
};

pub const OPENACC: Clauses = Clauses {
    update_to: "acc update device(",
    update_from: "acc update self(",
    enter: "acc enter data copyin(",
    delete: "acc exit data delete(",
    to: "copyin(",
    from: "copyout(",
    tofrom: "copy(",
    any: None,
    always_to: None,
    always_from: "acc update self(",
    names: ["`copyin`", "`copyout`", "data clause"],
};
