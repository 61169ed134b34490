//! Medians with their spread, printed as Markdown tables.

use anyhow::Result;

/// The measurements of one figure.
#[derive(Clone, Default)]
pub(crate) struct Figure(Vec<f64>);

impl Figure {
    /// Runs `measure` several times, and gathers each of the values that it gives.
    pub(crate) fn gather<const N: usize>(
        repeats: usize,
        mut measure: impl FnMut() -> Result<[f64; N]>,
    ) -> Result<[Self; N]> {
        let mut figures = [(); N].map(|()| Self::default());
        for _ in 0..repeats {
            figures
                .iter_mut()
                .zip(measure()?)
                .for_each(|(figure, value)| figure.0.extend(value.is_finite().then_some(value)));
        }
        figures
            .iter_mut()
            .for_each(|figure| figure.0.sort_by(f64::total_cmp));
        Ok(figures)
    }

    pub(crate) fn show(&self, decimals: usize) -> String {
        let (Some(lowest), Some(highest)) = (self.0.first(), self.0.last()) else {
            return "–".into();
        };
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
