//! Lets intervals that were sampled at different rates be added up.

/// Turns counts of samples at one period into counts at a shorter one, of the same CPU time.
pub(super) struct Scaler {
    /// `None` if the values stay as they are.
    factor: Option<f64>,
    /// What rounding has left over is carried to the next count, so that their sum is right.
    remainder: f64,
}

impl Scaler {
    pub(super) fn new(period: u64, shorter_period: u64) -> Self {
        let mut factor = None;
        if period > shorter_period {
            factor = Some(period as f64 / shorter_period as f64);
        }
        Self {
            factor,
            remainder: 0.5,
        }
    }

    /// The result is at least 1, since a moment of the timeline must have a count.
    #[inline]
    pub(super) fn scale(&mut self, count: u64) -> u64 {
        let Some(factor) = self.factor else {
            return count.max(1);
        };
        let exact = count as f64 * factor + self.remainder;
        self.remainder = exact.fract();
        (exact as u64).max(1)
    }
}
