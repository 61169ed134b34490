//! Reads back what an agent has stored, for `unspool query` and `unspool serve`.

use unspool_profile::{FrameId, Profile};
use unspool_session::{Namer, Source};
use unspool_store::{Query, Reader, Result, format_time};
use unspool_symbols::{Note, Options, Origin};

/// The profile that `query` asks for, with a title, and with names for the frames that the agent
/// has not named yet. The notes say what was missing for that, and which labels were left out.
pub fn query_profile(
    store: &Reader,
    query: &Query,
    naming: &Options,
) -> Result<(Profile, Vec<Note>)> {
    let merged = store.profile(query)?;
    let mut profile = merged.profile;
    let mut notes = name_the_rest(&mut profile, &merged.unnamed, naming);
    for label in &merged.omitted_labels {
        notes.push(Note::Problem(format!(
            "the label {label} has too many values, so samples are without it; --where can still \
             choose by it"
        )));
    }
    profile.title = title(store, query, &profile)?;
    profile.title_is_safe = true;
    Ok((profile, notes))
}

fn name_the_rest(profile: &mut Profile, not_looked_up: &[FrameId], naming: &Options) -> Vec<Note> {
    let mut is_wanted = vec![false; profile.frames.len()];
    if naming.debug_folders.is_empty() {
        for id in not_looked_up {
            is_wanted[id.index()] = true;
        }
    } else {
        // The agent may have failed for want of the debug files that are offered now, so every
        // frame in a file gets another try.
        for (index, frame) in profile.frames.iter().enumerate() {
            is_wanted[index] = profile.mapping(frame.mapping).code_hash.is_some();
        }
    }

    let mut frames = Vec::new();
    for (index, frame) in profile.frames.iter_mut().enumerate() {
        if is_wanted[index] {
            frames.push(frame);
        }
    }
    let source = |_| Source::Other(&Origin::Search);
    Namer::new(naming.clone()).name_frames(frames, &profile.mappings, source)
}

/// `2026-12-25 03:10:00 UTC to 2026-12-25 03:15:00 UTC, unit=web.service`
fn title(store: &Reader, query: &Query, profile: &Profile) -> Result<String> {
    let mut ends = Vec::new();
    if let Some(start) = query.since.or(profile.start) {
        ends.push(format_time(start));
    }
    if let Some(until) = query.until {
        ends.push(format_time(until));
    } else if let Some(stored) = store.span()?
        && query.since.is_none_or(|since| since < stored.end)
    {
        ends.push(format_time(stored.end));
    }

    let mut title = ends.join(" to ");
    for matcher in &query.matchers {
        title += &format!(", {matcher}");
    }
    Ok(title)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use unspool_profile::{Labels, Sample};
    use unspool_store::Writer;

    use super::*;

    #[test]
    fn a_label_that_is_left_out_for_its_many_values_gets_a_note() {
        let mut interval = Profile::read(&b"app;main 1"[..], None).unwrap();
        interval.duration = Duration::from_secs(10);
        let Sample { thread, stack, .. } = interval.samples.remove(0);
        for request in 0..20_000 {
            let labels = Labels::from([
                ("request".into(), request.to_string()),
                ("phase".into(), "parse".into()),
            ]);
            interval.samples.push(Sample {
                labels: interval.label_sets.intern(labels),
                ..Sample::new(thread, stack, 1)
            });
        }
        let folder = tempfile::tempdir().unwrap();
        Writer::open(folder.path()).unwrap().add(&interval).unwrap();

        let store = Reader::open(folder.path()).unwrap();
        let (profile, notes) =
            query_profile(&store, &Query::default(), &Options::default()).unwrap();
        assert_eq!(profile.total(), 20_000);
        let [note] = &notes[..] else {
            panic!("{notes:?}");
        };
        assert!(
            note.to_string()
                .starts_with("the label request has too many")
        );
    }
}
