//! A profile of the heap as text: what is in use at the end and at the peak, and what was allocated.

use unspool_profile::{Measure, MeasureId, Profile, counted};

use super::report::{self, Options};

/// One measure of the heap, and the words that introduce it.
pub(crate) struct View {
    pub(crate) measure: MeasureId,
    /// `In use at the end: 12.0 MiB in 3,072 objects`
    pub(crate) heading: String,
}

/// What is in use at the end, then at the peak, then what was allocated. `None` for any profile but one
/// that `--heap` has recorded. The profile is given the measure of the peak.
pub(crate) fn views(profile: &mut Profile) -> Option<[View; 3]> {
    let seconds = profile.heap_history.as_ref()?.peak_time as f64 / 1e6;
    let peak = profile.add_peak_measure()?;
    let view = |words: &str, space: MeasureId, objects: Option<MeasureId>| {
        let bytes = profile.total_of(space);
        let mut heading = format!("{words}: {}", Profile::size(bytes));
        if bytes == 0 {
            heading = format!("{words}: nothing");
        } else if let Some(objects) = objects {
            heading += &format!(" in {}", counted(profile.total_of(objects), "object"));
        }
        View {
            measure: space,
            heading,
        }
    };
    let named = |name| profile.measure_named(name);
    Some([
        view(
            "in use at the end",
            named(Measure::INUSE_SPACE)?,
            named(Measure::INUSE_OBJECTS),
        ),
        view(
            &format!("in use at the peak, after {seconds:.2} s"),
            peak,
            None,
        ),
        view(
            "allocated",
            named(Measure::ALLOC_SPACE)?,
            named(Measure::ALLOC_OBJECTS),
        ),
    ])
}

/// The lines of the whole report, or `None` as for [`views`].
pub(crate) fn report(profile: &mut Profile, options: &Options) -> Option<Vec<String>> {
    let views = views(profile)?;
    // The totals come first, since the tables under them can be long.
    let headings = views
        .each_ref()
        .map(|view| view.heading[..1].to_uppercase() + &view.heading[1..]);
    let title = vec![format!(
        "{}{}",
        profile.title,
        report::circumstances(profile)
    )];
    let mut sections = vec![[title, headings.to_vec(), report::caveats(profile)].concat()];
    for (view, heading) in views.iter().zip(headings) {
        profile.choose_measure(view.measure);
        if profile.total() > 0 {
            sections.push(vec![heading]);
            sections.extend(report::functions_and_lines(profile, options));
        }
    }
    sections.extend(report::threads_and_cuts(profile, options));
    Some(report::joined(sections))
}
