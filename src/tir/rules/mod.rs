//! Gives stages their loops. A rule knows a computation by its accesses, so a graph's operators and a user's plain
//! blocks get the same.
//!
//! [`fuse`] merges stages, and [`Run::all`] groups those that are computed together. [`Site::candidates`] lists the
//! [`Form`]s that suit a run, best guess first, and [`Site::apply`] makes the loops of one.

mod code;
mod contraction;
mod cpu;
mod cut;
mod form;
mod fusion;
mod gpu;
mod hardware;
pub mod heap;
mod lines;
mod nest;
mod pack;
mod parts;
mod rows;

pub use code::{declare, join, load, repeat, store, temporary, when};
pub use form::{Form, Staging};
pub use fusion::fuse;
pub use hardware::{Gpu, Hardware};
pub use lines::Line;
pub use rows::Run;

use crate::base::{DType, Span, Tensor};
use crate::tir::ir::{Body, Buffer, Expr, Stmt, StmtKind};
use crate::tir::stage::versions::Version;
use crate::tir::stage::{Producer, Stage};

/// It goes up whenever a form comes to give other loops, which retires the tuning records of the old ones.
pub const REVISION: u32 = 1;

/// Picks one of the candidates for a run, by its position.
pub type Chooser<'c> = &'c (dyn Fn(&Run, &Site, &[Form]) -> usize + Sync);

pub const FIRST_GUESS: Chooser = &|_, _, _| 0;

/// Where a run is to be computed, and what is known there.
pub struct Site {
    pub hardware: Hardware,
    pub version: Version,
    /// The buffers whose values are known when compiling, and which nothing else needs as they are.
    pub weights: Vec<(Buffer, Tensor)>,
    /// The tensors that the loops read beside those that they were given.
    pub constants: Vec<(Buffer, Tensor)>,
    within: Within,
    /// Whether the run is one of the reductions that a longer one has been cut into.
    is_part: bool,
}

#[derive(Clone)]
enum Within {
    Device,
    /// One thread of a CPU.
    Task,
    /// One block of a GPU's threads, with the number of each one's warp and lane.
    Block([Expr; 2]),
}

impl Site {
    pub fn new(hardware: Hardware, version: Version, weights: Vec<(Buffer, Tensor)>) -> Site {
        Site { hardware, version, weights, constants: Vec::new(), within: Within::Device, is_part: false }
    }

    /// A site to try something at, which leaves this one as it is.
    pub fn like(other: &Site) -> Site {
        let weights = [&other.weights[..], &other.constants].concat();
        Site {
            within: other.within.clone(),
            is_part: other.is_part,
            ..Site::new(other.hardware, Version::general(), weights)
        }
    }

    /// The forms that suit `run`, best guess first. There is always one.
    pub fn candidates(&mut self, run: &Run) -> Vec<Form> {
        let forms = match self.hardware {
            Hardware::Cpu(unit) => cpu::candidates(self, run, unit),
            Hardware::Gpu(gpu) => gpu::candidates(self, run, gpu),
        };
        forms.into_iter().collect::<indexmap::IndexSet<_>>().into_iter().collect()
    }

    /// The statements that compute `run`, or else the end of a sentence that says why `form` does not suit it.
    pub fn apply(&mut self, run: &Run, form: Form) -> Result<Body, String> {
        match self.hardware {
            _ if run.stages.iter().all(|stage| stage.count() == 0) => Ok(Body::default()),
            Hardware::Cpu(unit) => cpu::apply(self, run, form, unit),
            Hardware::Gpu(gpu) => gpu::apply(self, run, form, gpu),
        }
    }

    /// The statements that compute `results`. The root allocations of verbatim parts are added to `allocs`.
    pub fn schedule(
        &mut self,
        producers: Vec<Producer>,
        results: &[Buffer],
        choose: Chooser,
        allocs: &mut Vec<Buffer>,
    ) -> Body {
        let (mut temporaries, mut stmts) = (Vec::new(), Vec::new());
        for part in Run::all(producers, results, self) {
            let (written, body) = match part {
                Ok(run) => {
                    let forms = self.candidates(&run);
                    let form = forms[choose(&run, self, &forms)];
                    (run.results(), self.apply(&run, form).expect("a candidate suits its run"))
                }
                Err(verbatim) => {
                    allocs.extend(verbatim.allocs);
                    (verbatim.writes, verbatim.body)
                }
            };
            temporaries.extend(written.iter().filter(|buffer| !results.contains(buffer)).flat_map(declare));
            stmts.push(Stmt::new(StmtKind::Scope(body), written.first().map_or(Span::NONE, |buffer| buffer.span)));
        }
        temporaries.into_iter().chain(stmts).collect()
    }

    /// The first guess for stages that a form has made. All but `results` are temporaries.
    fn inner(&mut self, stages: Vec<Stage>, results: &[Buffer]) -> Body {
        let producers = stages.into_iter().map(Producer::Stage).collect();
        self.schedule(producers, results, FIRST_GUESS, &mut Vec::new())
    }

    /// Declares the one buffer that `stages` have, and fills it.
    fn helper(&mut self, stages: &[Stage]) -> Body {
        let declared = stages.first().map(|stage| code::declared(&stage.buffer));
        code::join(declared.into_iter().chain(stages.iter().map(|stage| self.alone(stage))))
    }

    fn alone(&mut self, stage: &Stage) -> Body {
        self.inner(vec![stage.clone()], std::slice::from_ref(&stage.buffer))
    }

    /// The first guess for each stage of `run` on its own.
    fn one_by_one(&mut self, run: &Run) -> Body {
        code::join(run.internal.iter().map(code::declared).chain(run.stages.iter().map(|stage| self.alone(stage))))
    }

    fn inside<T>(&mut self, within: Within, work: impl FnOnce(&mut Site) -> T) -> T {
        let outer = std::mem::replace(&mut self.within, within);
        let result = work(self);
        self.within = outer;
        result
    }

    fn is_whole_device(&self) -> bool {
        matches!(self.within, Within::Device)
    }

    /// The elements of a buffer, if they are known when compiling.
    pub fn value_of(&self, buffer: &Buffer) -> Option<&Tensor> {
        self.weights.iter().chain(&self.constants).find(|(known, _)| known == buffer).map(|(_, tensor)| tensor)
    }
}

/// The type in which a stage does most of its arithmetic.
fn computed_type(stage: &Stage) -> DType {
    stage.fold.as_ref().map_or(stage.value.dtype, |fold| fold.total.dtype())
}

/// The axis along which an elementwise stage reads neighbours, if it is not the last, along which it writes them.
fn transposed_axis(stage: &Stage) -> Option<usize> {
    const MIN_SIDE: i128 = 8;
    let (vars, last) = (&stage.axes.vars, stage.axes.vars.len().checked_sub(1).filter(|_| stage.fold.is_none())?);
    let is_long = |axis: usize| stage.axes.extents[axis].most() >= MIN_SIDE;
    let across = |load: &crate::tir::ir::Access| {
        let address = stage.address(load);
        let is_strided = address.stride(&vars[last]).is_none_or(|stride| stride.abs() >= MIN_SIDE);
        (0..last).find(|&axis| is_strided && address.stride(&vars[axis]) == Some(1) && is_long(axis) && is_long(last))
    };
    stage.loads().iter().find_map(across)
}
