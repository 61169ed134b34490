//! speedscope's JSON, as py-spy, rbspy and dotnet-trace write it: a table of frames, and for each
//! thread either samples, or the times at which frames open and close.

use serde::Deserialize;

use super::builder::{Builder, Subject};
use super::json::{entry, parse};
use crate::{
    Code, Error, FrameId, LabelSetId, Labels, Language, Line, Measure, MeasureId, Profile, Stack,
    Thread, ThreadId,
};

#[derive(Deserialize)]
struct File {
    shared: Shared,
    profiles: Vec<Track>,
}

#[derive(Deserialize)]
struct Shared {
    frames: Vec<Function>,
}

#[derive(Deserialize)]
struct Function {
    name: String,
    file: Option<String>,
    line: Option<i64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Track {
    #[serde(default)]
    name: String,
    unit: String,
    /// Each is root first.
    #[serde(default)]
    samples: Vec<Vec<usize>>,
    #[serde(default)]
    weights: Vec<f64>,
    #[serde(default)]
    events: Vec<Event>,
    end_value: Option<f64>,
}

#[derive(Deserialize)]
struct Event {
    #[serde(rename = "type")]
    kind: EventKind,
    frame: usize,
    at: f64,
}

#[derive(Deserialize, PartialEq)]
enum EventKind {
    #[serde(rename = "O")]
    Open,
    #[serde(rename = "C")]
    Close,
}

const LANGUAGES: [(&str, Language); 4] = [
    (".py", Language::Python),
    (".rb", Language::Ruby),
    (".php", Language::Php),
    (".js", Language::JavaScript),
];

pub(super) fn read(text: &str) -> Result<Profile, Error> {
    let file: File = parse(text, "speedscope's format")?;
    let mut builder = Builder::default();
    let mut frames = Vec::new();
    for function in file.shared.frames {
        let path = function.file.filter(|path| !path.is_empty());
        let mut languages = LANGUAGES.iter();
        let language =
            languages.find(|(end, _)| path.as_ref().is_some_and(|path| path.ends_with(end)));
        let code = language.map_or(Code::NATIVE, |&(_, language)| Code::interpreted(language));
        let line = Line {
            function: function.name,
            file: path,
            line: function
                .line
                .and_then(|line| line.try_into().ok())
                .filter(|&line| line > 0),
        };
        frames.push(builder.named_frame("", code, vec![line])?);
    }
    let count = if file.profiles.iter().any(Track::has_fractions) {
        Measure::new("samples", "millionths")
    } else {
        Measure::samples()
    };
    for (tid, track) in (1..).zip(&file.profiles) {
        let (measure, scale) = measure_of(&track.unit, &count)?;
        let name = track.name.clone();
        let mut reader = Reader {
            thread: builder.thread(Thread { pid: 1, tid, name }, Labels::new())?,
            measure: builder.measure(measure)?,
            scale,
            frames: &frames,
            builder: &mut builder,
        };
        reader.read(track)?;
    }
    builder.finish()
}

impl Track {
    /// Values are whole numbers, so counts such as 0.5 need a finer unit.
    fn has_fractions(&self) -> bool {
        let times = self.events.iter().map(|event| &event.at);
        let mut numbers = self.weights.iter().chain(times);
        self.unit == "none" && numbers.any(|number| number.fract() != 0.0)
    }
}

/// With how many of its units one of the file's is. The format does not say what kind of time it has.
/// `count` is the measure of numbers with no unit.
fn measure_of(unit: &str, count: &Measure) -> Result<(Measure, f64), Error> {
    match (unit, Measure::new("", unit).seconds()) {
        (_, Some(seconds)) => Ok((Measure::new("sampled", "nanoseconds"), seconds * 1e9)),
        ("bytes", _) => Ok((Measure::bytes("space"), 1.0)),
        ("none", _) => Ok((count.clone(), count.parts() as f64)),
        _ => Err(Error::Damaged(
            "its unit is none that speedscope has".into(),
        )),
    }
}

struct Reader<'a> {
    builder: &'a mut Builder,
    frames: &'a [FrameId],
    thread: ThreadId,
    measure: MeasureId,
    scale: f64,
}

impl Reader<'_> {
    fn read(&mut self, track: &Track) -> Result<(), Error> {
        if track.samples.len() != track.weights.len() {
            return Err(Error::Damaged(
                "it has not one weight for each sample".into(),
            ));
        }
        for (stack, &weight) in track.samples.iter().zip(&track.weights) {
            self.add(stack, weight)?;
        }
        let mut open = Vec::new();
        let mut since = 0.0;
        for event in &track.events {
            if !open.is_empty() && event.at != since {
                self.builder.spend_on_walk(open.len())?;
                self.add(&open, event.at - since)?;
            }
            since = event.at;
            if event.kind == EventKind::Open {
                open.push(event.frame);
            } else if open.pop() != Some(event.frame) {
                return Err(Error::Damaged(format!(
                    "at {since} it closes a frame that is not the last one opened"
                )));
            }
        }
        // A recording that was stopped leaves its frames open.
        if let Some(end) = track.end_value
            && !open.is_empty()
        {
            self.add(&open, end - since)?;
        }
        Ok(())
    }

    fn add(&mut self, from_root: &[usize], weight: f64) -> Result<(), Error> {
        if weight < 0.0 {
            return Err(Error::Damaged(
                "it has a negative weight, or its times go back".into(),
            ));
        }
        let frames = from_root
            .iter()
            .rev()
            .map(|&index| entry(self.frames, index, "frame").copied());
        let stack = Stack {
            frames: frames.collect::<Result<_, _>>()?,
            truncated: None,
        };
        let subject = Subject {
            thread: self.thread,
            stack: self.builder.stack(stack)?,
            labels: LabelSetId::EMPTY,
        };
        self.builder.add(
            subject,
            self.measure,
            (weight * self.scale).round() as u64,
            None,
        )
    }
}
