//! The file in which `irc tune` keeps the fastest form of each kernel, and how later builds use it.

use super::devices::Devices;
use super::tune::Case;
use crate::base::text::printable;
use crate::relay::placement::Place;
use crate::tir::rules::{self, Form, Run, Site};
use indexmap::IndexMap;
use std::sync::{Mutex, PoisonError};

const HEADER: &str = "# irc tuning records, version ";
const VERSION: u32 = 1;
const KEY: &str = "# kernel ";
/// What a record's step calls the blocks of its kernel.
const BLOCKS: &str = "blocks";

/// By its first line, which names a kernel, a revision of the rules and a device, the comments and the step of each
/// record. Those that are for others are kept as they are.
#[derive(Clone, Default)]
pub struct Records(IndexMap<String, (Vec<String>, String)>);

impl Records {
    /// The error is a sentence about the file.
    pub fn read(text: &str) -> Result<Records, String> {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let mut lines =
            text.split(['\n', '\r']).map(str::trim).zip(1..).filter(|(line, _): &(_, usize)| !line.is_empty());
        match lines.next().map(|(first, _)| first.strip_prefix(HEADER).map(str::parse::<u32>)) {
            None | Some(Some(Ok(VERSION))) => {}
            Some(Some(Ok(other))) => {
                return Err(format!("it is of version {other}, and this irc reads version {VERSION}"));
            }
            Some(_) => return Err(format!("it does not start with `{HEADER}{VERSION}`")),
        }
        let (mut records, mut open) = (Records::default(), None::<(&str, Vec<String>, usize)>);
        for (line, number) in lines {
            match open.take() {
                Some((.., start)) if line.starts_with(KEY) => {
                    return Err(format!("the record at line {start} has no step"));
                }
                None if line.starts_with(KEY) => open = Some((line, Vec::new(), number)),
                Some((key, notes, start)) if line.starts_with('#') => {
                    open = Some((key, [notes, vec![line.into()]].concat(), start))
                }
                Some((key, notes, _)) if line.starts_with("sch.") => {
                    _ = records.0.insert(key.into(), (notes, line.into()))
                }
                None if line.starts_with('#') => {}
                _ => return Err(format!("line {number} is neither a comment nor the step of a record")),
            }
        }
        open.map_or(Ok(records), |(.., start)| Err(format!("the record at line {start} has no step")))
    }

    pub fn text(&self) -> String {
        let record = |(key, (notes, step)): (&String, &(Vec<String>, String))| {
            format!("\n{key}\n{}{step}\n", String::from_iter(notes.iter().map(|note| format!("{note}\n"))))
        };
        format!("{HEADER}{VERSION}\n{}", String::from_iter(self.0.iter().map(record)))
    }

    pub(super) fn insert(&mut self, key: String, note: &str, form: Form) {
        self.0.insert(key, (vec![format!("# {note}")], form.step(BLOCKS).to_string()));
    }

    /// The position of the recorded form among `forms`. A record can choose only among those, so it is always legal.
    pub(super) fn find(&self, key: &str, forms: &[Form]) -> Option<usize> {
        let (_, step) = self.0.get(key)?;
        forms.iter().position(|form| form.step(BLOCKS).to_string() == *step)
    }
}

/// What chooses among the candidates of a job's kernels.
#[derive(Default)]
pub struct Tuning {
    pub records: Records,
    /// Where the kernels are collected, if they are to be timed.
    pub(super) seen: Option<Mutex<Vec<Case>>>,
}

impl Tuning {
    pub fn new(records: Records) -> Tuning {
        Tuning { records, seen: None }
    }

    pub(super) fn choose(&self, run: &Run, site: &Site, forms: &[Form], (devices, place): (&Devices, &Place)) -> usize {
        let is_wanted = forms.len() > 1 && (self.seen.is_some() || !self.records.0.is_empty());
        let Some(device) = is_wanted.then(|| devices.name(place)).flatten() else { return 0 };
        let checksum = crc32fast::hash(run.identity(site).as_bytes());
        let key = format!("{KEY}{checksum:08x}, rules {}, on {}", rules::REVISION, printable(device.trim()));
        let found = self.records.find(&key, forms);
        if let Some(seen) = &self.seen {
            let case =
                Case { key, run: run.clone(), site: Site::like(site), forms: forms.into(), place: place.clone() };
            seen.lock().unwrap_or_else(PoisonError::into_inner).push(case);
        }
        found.unwrap_or(0)
    }
}
