//! Says where each fault is, for the job that is to mend it.

use std::collections::{BTreeMap, VecDeque};

use super::{Fault, Faults, PlacedFault, tools::TOOLS};

/// Looks each fault up in the plain text of a run of the command. One that is not there has no line.
pub fn place(faults: &Faults, output: &str, command: &str) -> Vec<PlacedFault> {
    let mut printed = BTreeMap::<Fault, VecDeque<PlacedFault>>::new();
    for tool in TOOLS.iter().filter(|tool| tool.read(output, command).is_some()) {
        for placed in tool.placed_faults(output) {
            printed.entry(placed.fault.clone()).or_default().push_back(placed);
        }
    }
    let mut places = Vec::new();
    for fault in faults.iter() {
        let found = printed.get_mut(fault).and_then(VecDeque::pop_front);
        places.push(found.unwrap_or_else(|| PlacedFault {
            fault: fault.clone(),
            line: None,
            printed_line: String::new(),
        }));
    }
    places
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{CommandOutput, Reading};

    fn lines(command: &str, output: &str) -> Vec<Option<usize>> {
        let reading = Reading::of(CommandOutput {
            command,
            has_succeeded: false,
            output: Some(output),
            reports: &[],
            roots: &[],
        });
        let places = place(&reading.faults, output, command);
        places.iter().map(|place| place.line).collect()
    }

    #[test]
    fn a_finding_has_its_line_whatever_digits_its_file_and_message_have() {
        let tsc =
            "src/v2.ts(14,3): error TS2322: Type '7' is wrong.\nsrc/v2.ts(20,3): error TS2322: Type '7' is wrong.\n";
        assert_eq!(lines("tsc", tsc), [Some(14), Some(20)]);
        let eslint = "src/v2.js\n  9:1  error  'a1' is unused  no-unused-vars\n\n✖ 1 problem (1 error, 0 warnings)\n";
        assert_eq!(lines("eslint", eslint), [Some(9)]);
        let ruff = "F401 [*] `h5py` imported but unused\n --> v2.py:3:8\n\nFound 1 error.\n";
        assert_eq!(lines("ruff check", ruff), [Some(3)]);
        assert_eq!(
            lines("mypy", "v2.py: error: 3 is wrong\nFound 1 error in 1 file (x)\n"),
            [None]
        );
    }
}
