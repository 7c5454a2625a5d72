//! The table of results.

pub(crate) struct Line {
    pub measure: String,
    pub ours: String,
    /// What it is compared with, if anything.
    pub peers: Vec<String>,
    pub target: &'static str,
    pub met: bool,
}

pub(crate) fn print(lines: &[Line]) {
    println!("| Measure | pi-actors | Beside it | Target | Met |\n|---|---|---|---|---|");
    for Line {
        measure,
        ours,
        peers,
        target,
        met,
    } in lines
    {
        println!(
            "| {measure} | {ours} | {} | {target} | {} |",
            peers.join("<br>"),
            if *met { "yes" } else { "**no**" }
        );
    }
    println!("\nEach figure is the median of n rounds. Lost jobs and calls paid twice are the worst round's.");
}
