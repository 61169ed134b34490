//! Medians with their spread, printed as Markdown tables.

use anyhow::Result;

/// Stands for a value that could not be measured. What is computed from it is missing too.
pub(crate) const MISSING: f64 = f64::NAN;

/// The measurements of one figure, in ascending order.
#[derive(Clone, Default)]
pub(crate) struct Figure(Vec<f64>);

impl Figure {
    /// Runs `measure` several times, and gathers each of the values that it gives.
    pub(crate) fn gather<const N: usize>(
        repeats: usize,
        mut measure: impl FnMut() -> Result<[f64; N]>,
    ) -> Result<[Self; N]> {
        let mut runs = Vec::new();
        for _ in 0..repeats {
            runs.push(measure()?);
        }
        Ok(Self::of_runs(runs))
    }

    /// One figure for each of the values that every run has given.
    pub(crate) fn of_runs<const N: usize>(runs: impl IntoIterator<Item = [f64; N]>) -> [Self; N] {
        let mut figures = std::array::from_fn(|_| Self::default());
        for run in runs {
            for (figure, value) in figures.iter_mut().zip(run) {
                if value.is_finite() {
                    figure.0.push(value);
                }
            }
        }
        for figure in &mut figures {
            figure.0.sort_by(f64::total_cmp);
        }
        figures
    }

    /// The median, and in brackets the lowest and the highest.
    pub(crate) fn show(&self, decimals: usize) -> String {
        let (Some(lowest), Some(highest)) = (self.0.first(), self.0.last()) else {
            return "–".into();
        };
        if self.0.len() == 1 {
            return format!("{lowest:.decimals$}");
        }
        let median = (self.0[(self.0.len() - 1) / 2] + self.0[self.0.len() / 2]) / 2.0;
        format!("{median:.decimals$} ({lowest:.decimals$}–{highest:.decimals$})")
    }
}

pub(crate) fn heading(title: &str, columns: &[&str]) {
    println!(
        "\n## {title}\n\n| {} |\n|{}",
        columns.join(" | "),
        " --- |".repeat(columns.len())
    );
}

pub(crate) fn row(name: &str, cells: impl IntoIterator<Item = String>) {
    println!(
        "| {name} | {} |",
        cells.into_iter().collect::<Vec<_>>().join(" | ")
    );
}
