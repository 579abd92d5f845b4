//! Repeated measurements, and the Markdown tables that show them.

use std::fmt::{self, Display};

/// One figure for each round.
#[derive(Clone, Default)]
pub struct Samples(pub Vec<f64>);

impl Samples {
    pub fn quantile(&self, share: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        let place = share * sorted.len().saturating_sub(1) as f64;
        let at = |place: f64| sorted.get(place as usize).copied().unwrap_or(f64::NAN);
        (at(place.floor()) + at(place.ceil())) / 2.0
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    /// Pairs the figures round by round, so that a slow spell of the machine cancels out.
    pub fn with(&self, other: &Self, combine: impl Fn(f64, f64) -> f64) -> Self {
        self.0.iter().zip(&other.0).map(|(&a, &b)| combine(a, b)).collect()
    }
}

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(figures: I) -> Self {
        Self(figures.into_iter().collect())
    }
}

/// The median, and then the least and the greatest.
impl Display for Samples {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [median, least, greatest] = [0.5, 0.0, 1.0].map(|share| short(self.quantile(share)));
        write!(out, "{median} ({least} to {greatest})")
    }
}

/// Three significant digits, or a whole number.
pub fn short(figure: f64) -> String {
    let decimals = if figure == 0.0 { 0.0 } else { 2.0 - figure.abs().log10().floor() };
    format!("{figure:.*}", decimals.clamp(0.0, 4.0) as usize)
}

/// Prints each row as it is measured, so widths are given beforehand.
pub struct Table(Vec<usize>);

impl Table {
    pub fn new(columns: &[(&str, usize)]) -> Self {
        let table = Self(columns.iter().map(|(name, width)| name.len().max(*width)).collect());
        println!();
        table.row(columns.iter().map(|(name, _)| name));
        table.row(table.0.iter().map(|&width| "-".repeat(width)));
        table
    }

    pub fn row(&self, cells: impl IntoIterator<Item = impl Display>) {
        let pad = |(cell, &width): (String, &usize)| format!("{cell:width$}");
        let cells = cells.into_iter().map(|cell| cell.to_string());
        println!("| {} |", cells.zip(&self.0).map(pad).collect::<Vec<_>>().join(" | "));
    }
}
