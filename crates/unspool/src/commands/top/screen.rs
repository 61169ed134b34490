//! What `top` draws, and its keys.

use std::io;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::Receiver;
use std::time::Duration;

use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{self, Block, Borders, Table, TableState};
use ratatui::{DefaultTerminal, Frame};
use unspool_profile::{Function, counted, grouped, printable};

use super::window::{Order, Part, Row, Window};
use crate::output::table::short_names;

const KEYS: &str =
    "q quit  ↑↓ select  Enter go to caller  s self/total  / filter  space pause  r reset";
const CALLERS_SHOWN: u16 = 6;
/// Two columns of shares, with the space after each.
const SHARES_WIDTH: u16 = 16;
const COLUMNS: [Constraint; 3] = [
    Constraint::Length(7),
    Constraint::Length(7),
    Constraint::Fill(1),
];
/// The rows that Page Up and Page Down move by.
const PAGE: isize = 10;
/// How long we wait for a key before we look for new samples.
const KEY_WAIT: Duration = Duration::from_millis(100);

static IS_CLOSED: AtomicBool = AtomicBool::new(false);

/// Ends [`View::show`].
pub(super) fn close() {
    IS_CLOSED.store(true, Relaxed);
}

#[derive(Default)]
pub(super) struct View {
    title: String,
    frequency: u32,
    /// How much of the past the window is to cover.
    length: Duration,
    window: Window,
    lost: u64,
    /// There is room for one, and the first stays.
    note: String,
    rows: Vec<Row>,
    /// It stays with its function as the order changes. Until there is one, it is the first row.
    selected: Option<Function>,
    table: TableState,
    filter: String,
    is_typing: bool,
    is_paused: bool,
    order: Order,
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
        let outcome = self.run(&mut terminal, parts);
        outcome.and(ratatui::try_restore())
    }

    fn run(&mut self, terminal: &mut DefaultTerminal, parts: &Receiver<Part>) -> io::Result<()> {
        let mut needs_drawing = true;
        while !IS_CLOSED.load(Relaxed) {
            for part in parts.try_iter() {
                if !self.is_paused {
                    self.add(part);
                    needs_drawing = true;
                }
            }
            if needs_drawing {
                self.update_rows();
                terminal.draw(|frame| self.draw(frame))?;
                needs_drawing = false;
            }
            if event::poll(KEY_WAIT)? {
                needs_drawing = true;
                if let Event::Key(key) = event::read()?
                    && self.press(key).is_break()
                {
                    break;
                }
            }
        }
        Ok(())
    }

    fn add(&mut self, part: Part) {
        self.lost = part.lost;
        if self.note.is_empty()
            && let Some(note) = part.notes.first()
        {
            self.note.clone_from(note);
        }
        self.window.add(part, self.length);
    }

    fn update_rows(&mut self) {
        let filter = self.filter.to_lowercase();
        self.rows = self.window.rows(self.order);
        self.rows
            .retain(|row| row.function.name.to_lowercase().contains(&filter));
    }

    /// Breaks if the key quits.
    fn press(&mut self, key: KeyEvent) -> ControlFlow<()> {
        match key.code {
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => {
                return ControlFlow::Break(());
            }
            KeyCode::Char(letter) if self.is_typing => self.filter.push(letter),
            KeyCode::Backspace if self.is_typing => {
                self.filter.pop();
            }
            KeyCode::Enter if self.is_typing => self.is_typing = false,
            KeyCode::Esc => {
                self.is_typing = false;
                self.filter.clear();
                self.selected = None;
            }
            KeyCode::Char('q') => return ControlFlow::Break(()),
            KeyCode::Char('/') => self.is_typing = true,
            KeyCode::Char('s') => {
                self.order = match self.order {
                    Order::Own => Order::Total,
                    Order::Total => Order::Own,
                };
            }
            KeyCode::Char(' ') => self.is_paused = !self.is_paused,
            KeyCode::Char('r') => self.window = Window::default(),
            KeyCode::Up | KeyCode::Char('k') => self.step(-1),
            KeyCode::Down | KeyCode::Char('j') => self.step(1),
            KeyCode::PageUp => self.step(-PAGE),
            KeyCode::PageDown => self.step(PAGE),
            KeyCode::Home => self.selected = None,
            KeyCode::Enter => self.select_caller(),
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn select_caller(&mut self) {
        if let Some(row) = self.rows.get(self.position())
            && let Some(caller) = self.window.callers(&row.function).into_iter().next()
        {
            self.selected = Some(caller.function);
            self.filter.clear();
        }
    }

    /// The index of the selected row.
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
        let note_height = if self.note.is_empty() { 0 } else { 1 };
        let callers_height = (CALLERS_SHOWN + 1).min(frame.area().height / 3);
        let [title, totals, note, functions, callers, keys] = Layout::vertical([
            Constraint::Length(1),
            Constraint::Length(1),
            Constraint::Length(note_height),
            Constraint::Fill(1),
            Constraint::Length(callers_height),
            Constraint::Length(1),
        ])
        .areas(frame.area());

        let heading = format!("unspool top: {}", printable(&self.title));
        frame.render_widget(Line::from(heading).bold(), title);
        frame.render_widget(Line::from(self.totals()), totals);
        frame.render_widget(Line::from(printable(&self.note)).yellow(), note);

        let room = functions.width.saturating_sub(SHARES_WIDTH).into();
        let names = short_names(self.rows.iter().map(|row| &row.function), room);
        self.draw_functions(frame, functions, &names);
        if let Some(row) = self.rows.get(self.position()) {
            self.draw_callers(frame, callers, row, &names[self.position()]);
        }

        let is_filtering = self.is_typing || !self.filter.is_empty();
        let text = if is_filtering {
            format!("filter: {}   (Esc clears it)", printable(&self.filter))
        } else {
            KEYS.into()
        };
        frame.render_widget(Line::from(text).dim(), keys);
    }

    fn totals(&self) -> String {
        let samples = self.window.samples();
        let seconds = self.window.duration().as_secs_f64();
        let cores = samples as f64 / f64::from(self.frequency) / seconds.max(1e-9);
        format!(
            "{} in the last {seconds:.0} s, {cores:.2} CPUs busy, {} cut, {} lost{}",
            counted(samples, "sample"),
            grouped(self.window.cut_samples()),
            grouped(self.lost),
            if self.is_paused { "  [paused]" } else { "" }
        )
    }

    fn draw_functions(&mut self, frame: &mut Frame<'_>, area: Rect, names: &[String]) {
        let samples = self.window.samples();
        let mut rows = Vec::new();
        for (row, name) in self.rows.iter().zip(names) {
            let cells = [
                share(row.own, samples),
                share(row.total, samples),
                name.clone(),
            ];
            rows.push(line(cells, &row.function));
        }
        let headings = match self.order {
            Order::Own => ["  ▾self", "  total", "function"],
            Order::Total => ["   self", " ▾total", "function"],
        };
        let table = Table::new(rows, COLUMNS)
            .header(widgets::Row::new(headings).bold())
            .row_highlight_style(Style::new().reversed());
        self.table.select(Some(self.position()));
        frame.render_stateful_widget(table, area, &mut self.table);
    }

    fn draw_callers(&self, frame: &mut Frame<'_>, area: Rect, callee: &Row, callee_name: &str) {
        let callers = self.window.callers(&callee.function);
        let room = area.width.saturating_sub(SHARES_WIDTH).into();
        let names = short_names(callers.iter().map(|caller| &caller.function), room);
        let mut rows = Vec::new();
        for (caller, name) in callers.iter().zip(names) {
            let cells = [String::new(), share(caller.samples, callee.total), name];
            rows.push(line(cells, &caller.function));
        }
        let block = Block::new()
            .borders(Borders::TOP)
            .title(format!("Callers of {callee_name} "));
        frame.render_widget(Table::new(rows, COLUMNS).block(block), area);
    }
}

fn share(part: u64, whole: u64) -> String {
    format!("{:6.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

fn line(cells: [String; 3], function: &Function) -> widgets::Row<'static> {
    let row = widgets::Row::new(cells);
    if function.kernel { row.blue() } else { row }
}
