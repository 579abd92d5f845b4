//! The table's rows: Seawall's figure, a peer's, how they compare, and whether that is enough.

use crate::report::{Table, short};
use crate::rig::pace::Series;

/// How Seawall's figure is compared with a peer's. The last field is the target, if any.
#[derive(Clone, Copy)]
pub enum Goal {
    /// Seawall's divided by the peer's.
    Higher(Option<f64>),
    /// The peer's divided by Seawall's.
    Lower(Option<f64>),
    /// Seawall's less the peer's.
    Points(Option<f64>),
}

pub struct Scores {
    pub rounds: usize,
    table: Table,
}

impl Scores {
    pub fn new(rounds: usize) -> Self {
        let table = Table::new(&[
            ("Path", 48),
            ("Unit", 15),
            ("Seawall", 7),
            ("Beside", 20),
            ("Theirs", 7),
            ("Lead (range)", 26),
            ("Target", 7),
            ("Met", 3),
        ]);
        Self { rounds, table }
    }

    /// A row for each series but the first, which is Seawall's. `goal` is given the peer's name.
    pub fn compare(&self, path: &str, unit: &str, series: &[Series], goal: impl Fn(&str) -> Goal) {
        let ours = &series[0].samples;
        for Series { name, samples: theirs } in &series[1..] {
            let (lead, target, sign) = match goal(name) {
                Goal::Higher(target) => (ours.with(theirs, |a, b| a / b), target, "x"),
                Goal::Lower(target) => (ours.with(theirs, |a, b| b / a), target, "x"),
                Goal::Points(target) => (ours.with(theirs, |a, b| a - b), target, " pt"),
            };
            self.table.row([
                path,
                unit,
                &short(ours.median()),
                name,
                &short(theirs.median()),
                &lead.to_string().replacen(" (", &format!("{sign} ("), 1),
                &target.map(|target| format!("{target}{sign}")).unwrap_or_default(),
                target.map_or("", |target| verdict(lead.median() >= target)),
            ]);
        }
    }

    /// A figure of Seawall's that has a bound of its own.
    pub fn at_most(&self, path: &str, unit: &str, figure: f64, bound: f64) {
        let target = format!("<= {bound}");
        self.table.row([path, unit, &short(figure), "", "", "", &target, verdict(figure <= bound)]);
    }
}

fn verdict(is_met: bool) -> &'static str {
    if is_met { "yes" } else { "NO" }
}
