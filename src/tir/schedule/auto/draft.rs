//! A trace that is being written, and the schedule that it gives so far.

use crate::base::SourceFile;
use crate::base::text::quoted;
use crate::tir::schedule::{Id, Schedule, trace};
use std::ops::ControlFlow;

#[derive(Clone)]
pub struct Draft {
    /// The earlier paragraphs, and the schedule after them.
    text: String,
    start: Schedule,
    /// The lines about one block. They use one another's names, and none from another paragraph.
    paragraph: String,
    now: Schedule,
}

impl Draft {
    pub fn new(schedule: Schedule) -> Draft {
        Draft { text: String::new(), start: schedule.clone(), paragraph: String::new(), now: schedule }
    }

    pub fn schedule(&self) -> &Schedule {
        &self.now
    }

    /// Starts a paragraph.
    pub fn begin(&mut self) {
        if !self.paragraph.is_empty() {
            self.text += &std::mem::take(&mut self.paragraph);
            self.start = self.now.clone();
        }
    }

    pub fn finish(mut self) -> (String, Schedule) {
        self.begin();
        (self.text, self.now)
    }

    /// Adds the lines, unless one of their steps is refused.
    pub fn step(&mut self, lines: impl AsRef<str>) -> Option<()> {
        let (file, mut after) =
            (SourceFile::generated(format!("{}{}\n", self.paragraph, lines.as_ref())), self.start.clone());
        trace::replay(&file, &mut after, &mut |_, _| ControlFlow::Continue(()))
            .is_empty()
            .then(|| (self.paragraph, self.now) = (file.text, after))
    }

    /// Keeps the steps that `form` takes, if it gets to its end and leaves each buffer in memory that suits it.
    pub fn attempt(&mut self, form: impl FnOnce(&mut Draft) -> Option<()>) -> Option<()> {
        let mut trial = self.clone();
        form(&mut trial).filter(|()| trial.now.examine_memory().is_ok()).map(|()| *self = trial)
    }

    /// An expression for the block.
    pub fn block(&self, id: Id) -> String {
        let Ok(root) = self.now.scope(id) else { return String::new() };
        let (name, siblings) = (&self.now.block(id).name, self.now.get_child_blocks(root));
        let all = [root].into_iter().chain(self.now.descendants(root)).filter(|&each| self.now.as_loop(each).is_none());
        if all.filter(|&each| self.now.block(each).name == *name).count() == 1 {
            return quoted(name);
        }
        let position = siblings.iter().position(|&each| each == id).unwrap_or(0);
        format!("sch.get_child_blocks({})[{position}]", quoted(&self.now.block(root).name))
    }
}
