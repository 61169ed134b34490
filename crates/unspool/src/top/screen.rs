//! What `top` draws, and its keys.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::Receiver;
use std::time::Duration;

use ratatui::Frame;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{self, Block, Borders, Table, TableState};
use unspool_profile::printable;

use super::window::{Function, Part, Row, Window};
use crate::table::function_names;
use crate::terminal::{counted, grouped};

const KEYS: &str =
    "q quit  ↑↓ select  Enter go to caller  s self/total  / filter  space pause  r reset";
const CALLERS_SHOWN: u16 = 6;
/// Two columns of shares, with the space after each.
const SHARES_WIDTH: u16 = 16;
const PAGE: isize = 10;

static IS_CLOSED: AtomicBool = AtomicBool::new(false);

/// Ends [`View::show`].
pub(super) fn close() {
    IS_CLOSED.store(true, Relaxed);
}

#[derive(Default)]
pub(super) struct View {
    title: String,
    frequency: u32,
    length: Duration,
    window: Window,
    lost: u64,
    note: String,
    rows: Vec<Row>,
    /// It stays with its function as the order changes. Until there is one, it is the first row.
    selected: Option<Function>,
    table: TableState,
    filter: String,
    is_typing: bool,
    is_paused: bool,
    by_total: bool,
}

impl View {
    pub(super) fn new(title: String, frequency: u32, length: Duration, notes: &[String]) -> Self {
        Self {
            title,
            frequency,
            length,
            note: notes.join("; "),
            ..Self::default()
        }
    }

    /// Returns when the user quits, or after [`close`].
    pub(super) fn show(mut self, parts: &Receiver<Part>) -> io::Result<()> {
        let mut terminal = ratatui::try_init()?;
        let mut run = || {
            let mut has_changed = true;
            while !IS_CLOSED.load(Relaxed) {
                parts
                    .try_iter()
                    .for_each(|part| has_changed |= self.take(part));
                if std::mem::take(&mut has_changed) {
                    self.rows = self.window.rows(self.by_total);
                    self.rows.retain(|row| {
                        row.function
                            .0
                            .to_lowercase()
                            .contains(&self.filter.to_lowercase())
                    });
                    terminal.draw(|frame| self.draw(frame))?;
                }
                has_changed = event::poll(Duration::from_millis(100))?;
                if has_changed && matches!(event::read()?, Event::Key(key) if !self.press(key)) {
                    break;
                }
            }
            Ok(())
        };
        run().and(ratatui::try_restore())
    }

    fn take(&mut self, mut part: Part) -> bool {
        if !self.is_paused {
            self.lost = part.lost;
            self.note = Some(std::mem::take(&mut self.note))
                .filter(|note| !note.is_empty())
                .or(part.notes.drain(..).next())
                .unwrap_or_default();
            self.window.add(part, self.length);
        }
        !self.is_paused
    }

    /// False to quit.
    fn press(&mut self, key: KeyEvent) -> bool {
        match key.code {
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return false,
            KeyCode::Char(letter) if self.is_typing => self.filter.push(letter),
            KeyCode::Backspace if self.is_typing => _ = self.filter.pop(),
            KeyCode::Enter if self.is_typing => self.is_typing = false,
            KeyCode::Esc => (self.is_typing, self.filter, self.selected) = Default::default(),
            KeyCode::Char('q') => return false,
            KeyCode::Char('/') => self.is_typing = true,
            KeyCode::Char('s') => self.by_total ^= true,
            KeyCode::Char(' ') => self.is_paused ^= true,
            KeyCode::Char('r') => self.window = Window::default(),
            KeyCode::Up | KeyCode::Char('k') => self.step(-1),
            KeyCode::Down | KeyCode::Char('j') => self.step(1),
            KeyCode::PageUp => self.step(-PAGE),
            KeyCode::PageDown => self.step(PAGE),
            KeyCode::Home => self.selected = None,
            KeyCode::Enter => {
                let callers = self
                    .rows
                    .get(self.position())
                    .map(|row| self.window.callers(&row.function));
                if let Some((caller, _)) = callers.into_iter().flatten().next() {
                    (self.selected, self.filter) = (Some(caller), String::new());
                }
            }
            _ => {}
        }
        true
    }

    fn position(&self) -> usize {
        self.rows
            .iter()
            .position(|row| Some(&row.function) == self.selected.as_ref())
            .unwrap_or(0)
    }

    fn step(&mut self, by: isize) {
        let row = self
            .rows
            .get(self.position().saturating_add_signed(by))
            .or(self.rows.last());
        self.selected = row.map(|row| row.function.clone());
    }

    fn draw(&mut self, frame: &mut Frame<'_>) {
        let (one, note) = (
            Constraint::Length(1),
            Constraint::Length((!self.note.is_empty()).into()),
        );
        let callers = Constraint::Length((CALLERS_SHOWN + 1).min(frame.area().height / 3));
        let [title, totals, note, list, callers, keys] =
            Layout::vertical([one, one, note, Constraint::Fill(1), callers, one])
                .areas(frame.area());
        let (samples, cut) = self.window.samples();
        let seconds = self.window.duration().as_secs_f64();
        let cores = samples as f64 / f64::from(self.frequency) / seconds.max(1e-9);
        let text = format!(
            "{} in the last {seconds:.0} s, {cores:.2} CPUs busy, {} cut, {} lost{}",
            counted(samples, "sample"),
            grouped(cut),
            grouped(self.lost),
            if self.is_paused { "  [paused]" } else { "" }
        );
        frame.render_widget(
            Line::from(format!("unspool top: {}", printable(&self.title))).bold(),
            title,
        );
        frame.render_widget(Line::from(text), totals);
        frame.render_widget(Line::from(printable(&self.note)).yellow(), note);

        let widths = [
            Constraint::Length(7),
            Constraint::Length(7),
            Constraint::Fill(1),
        ];
        let headings = if self.by_total {
            ["   self", " ▾total", "function"]
        } else {
            ["  ▾self", "  total", "function"]
        };
        let room = list.width.saturating_sub(SHARES_WIDTH).into();
        let names = short_names(self.rows.iter().map(|row| &row.function), room);
        let rows = self.rows.iter().zip(&names).map(|(row, name)| {
            line(
                [
                    share(row.own, samples),
                    share(row.total, samples),
                    name.clone(),
                ],
                &row.function,
            )
        });
        let table = Table::new(rows, widths)
            .header(widgets::Row::new(headings).bold())
            .row_highlight_style(Style::new().reversed());
        self.table.select(Some(self.position()));
        frame.render_stateful_widget(table, list, &mut self.table);

        if let Some(Row {
            function, total, ..
        }) = self.rows.get(self.position())
        {
            let all = self.window.callers(function);
            let caller_names = short_names(all.iter().map(|(caller, _)| caller), room);
            let rows = all.iter().zip(caller_names).map(|((caller, count), name)| {
                line([String::new(), share(*count, *total), name], caller)
            });
            let block = Block::new()
                .borders(Borders::TOP)
                .title(format!("Callers of {} ", names[self.position()]));
            frame.render_widget(Table::new(rows, widths).block(block), callers);
        }
        let is_filtering = self.is_typing || !self.filter.is_empty();
        let text = if is_filtering {
            format!("filter: {}   (Esc clears it)", printable(&self.filter))
        } else {
            KEYS.into()
        };
        frame.render_widget(Line::from(text).dim(), keys);
    }
}

fn share(part: u64, whole: u64) -> String {
    format!("{:6.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

fn short_names<'a>(functions: impl Iterator<Item = &'a Function>, width: usize) -> Vec<String> {
    function_names(
        &Vec::from_iter(functions.map(|(name, is_kernel)| (name.as_str(), *is_kernel))),
        width,
    )
}

fn line(cells: [String; 3], (_, is_kernel): &Function) -> widgets::Row<'static> {
    let row = widgets::Row::new(cells);
    if *is_kernel { row.blue() } else { row }
}
