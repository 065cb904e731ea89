//! The table of `fixtures/drivers/cases.txt`, which every architecture's wrapper must pass.

use serde_json::Value;

pub struct Case {
    pub name: &'static str,
    fault: &'static str,
    words: &'static str,
}

pub fn all() -> Vec<Case> {
    let lines = include_str!("../../fixtures/drivers/cases.txt").lines();
    let mut cases = Vec::new();
    for line in lines.filter(|line| !line.starts_with('#')) {
        let (name, rest) = line.split_once(' ').unwrap();
        let (fault, words) = rest.trim().split_once(' ').unwrap();
        let words = words.trim();
        cases.push(Case { name, fault, words });
    }
    assert!(cases.len() > 20);
    cases
}

/// The test's library hides this machine's own drivers, if it has any.
fn is_due_to_this_machine(id: &str) -> bool {
    let mut files = std::fs::read_dir("/etc/OpenCL/vendors")
        .into_iter()
        .flatten();
    id == "loader-shadowed" && files.next().is_some()
}

/// The errors and warnings, each as `SEVERITY:ID`.
pub fn faults(diagnosis: &Value) -> Vec<String> {
    let mut faults = Vec::new();
    for finding in diagnosis["findings"].as_array().unwrap() {
        let [severity, id] = ["severity", "id"].map(|key| finding[key].as_str().unwrap());
        if severity != "note" && !is_due_to_this_machine(id) {
            faults.push(format!("{severity}:{id}"));
        }
    }
    faults
}

impl Case {
    #[track_caller]
    pub fn check(&self, output: &str) {
        let mut expected = vec![self.fault];
        expected.retain(|fault| *fault != "-");
        let diagnosis = serde_json::from_str(output).unwrap();
        assert_eq!(faults(&diagnosis), expected, "{}: {output}", self.name);
        assert!(output.contains(self.words), "{}: {output}", self.name);
    }
}
