//! The methods that a trace can call on its schedule, with TVM's names for their parameters.

use super::Value;
use super::arguments::Arguments;
use crate::base::Target;
use crate::tir::ir::ForKind;
use crate::tir::rules::{Form, Staging};
use crate::tir::schedule::{Id, Location, Result, Schedule, Side};

pub struct Primitive {
    pub name: &'static str,
    /// As they are written in Python, with their defaults.
    pub params: &'static [&'static str],
    pub summary: &'static str,
    /// Whether it changes the program, and does not only look something up.
    pub is_change: bool,
    pub(super) apply: Apply,
}

type Apply = fn(&mut Schedule, &Arguments) -> Result<Value>;

impl Primitive {
    pub fn signature(&self) -> String {
        format!("{}({})", self.name, self.params.join(", "))
    }

    /// Whether it may change the order in which floats are added.
    pub fn changes_floats(&self) -> bool {
        ["reorder", "rfactor", "bind", "reverse_compute_at", "transform_block_layout", "pad_einsum", "tensorize"]
            .contains(&self.name)
            || self.params.first() == Some(&"blocks")
    }
}

const fn change(name: &'static str, params: &'static [&'static str], summary: &'static str, apply: Apply) -> Primitive {
    Primitive { name, params, summary, is_change: true, apply }
}

const fn query(name: &'static str, params: &'static [&'static str], summary: &'static str, apply: Apply) -> Primitive {
    Primitive { name, params, summary, is_change: false, apply }
}

fn loops(ids: Vec<Id>) -> Value {
    Value::list(ids.into_iter().map(Value::Loop))
}

fn blocks(ids: Vec<Id>) -> Value {
    Value::list(ids.into_iter().map(Value::Block))
}

fn get_block(sch: &mut Schedule, args: &Arguments) -> Result<Value> {
    sch.get_block(args.text(0)?, args.is_given(1).then(|| args.text(1)).transpose()?).map(Value::Block)
}

fn set_kind(sch: &mut Schedule, args: &Arguments, kind: ForKind) -> Result<Value> {
    args.loop_at(sch, 0).and_then(|id| sch.set_loop_kind(id, kind)).map(Value::from)
}

/// Refuses a sampler that has no decision, since the same trace must always give the same program.
fn require_decision(sch: &Schedule, args: &Arguments, at: usize) -> Result<()> {
    let error = || {
        sch.refuse("this sampler has no `decision`, and irc draws nothing at random")
            .help("add the `decision=` that TVM's trace prints")
    };
    if args.is_given(at) { Ok(()) } else { Err(error()) }
}

type Move = fn(&mut Schedule, Id, Id, bool, i128) -> Result<()>;

fn move_block(
    sch: &mut Schedule,
    args: &Arguments,
    to_loop: Move,
    inline: fn(&mut Schedule, Id) -> Result<()>,
) -> Result<Value> {
    let id = args.block(sch, 0)?;
    match args.location(sch, 1)? {
        Location::Loop(level) => to_loop(sch, id, level, args.flag(2, false)?, args.int_or(3, -1)?),
        Location::Inline => inline(sch, id),
        Location::Root => Ok(()),
    }
    .map(Value::from)
}

fn apply_form(sch: &mut Schedule, args: &Arguments, form: Form) -> Result<Value> {
    let ids = if let Value::List(_) = args.value(0) { args.blocks(sch, 0)? } else { vec![args.block(sch, 0)?] };
    sch.apply_form(ids, form).map(Value::from)
}

const MOVE: &[&str] = &["block", "loop", "preserve_unit_loops=False", "index=-1"];

pub static PRIMITIVES: &[Primitive] = &[
    query("get_sblock", &["name", "func_name=None"], "The block with this name.", get_block),
    query("get_block", &["name", "func_name=None"], "The name of `get_sblock` in TVM 0.19.", get_block),
    query("get_loops", &["block"], "The loops around a block, outermost first.", |sch, args| {
        args.block(sch, 0).map(|id| loops(sch.get_loops(id)))
    }),
    query("get_child_blocks", &["block_or_loop"], "The outermost blocks inside a block or a loop.", |sch, args| {
        args.either(sch, 0).map(|id| blocks(sch.get_child_blocks(id)))
    }),
    query("get_producers", &["block"], "The earlier blocks that write what a block uses.", |sch, args| {
        args.block(sch, 0).and_then(|id| sch.get_producers(id)).map(blocks)
    }),
    query("get_consumers", &["block"], "The later blocks that use what a block writes.", |sch, args| {
        args.block(sch, 0).and_then(|id| sch.get_consumers(id)).map(blocks)
    }),
    query(
        "get_output_blocks",
        &["scope_block"],
        "The blocks that write a buffer from outside a block.",
        |sch, args| args.block(sch, 0).map(|id| blocks(sch.get_output_blocks(id))),
    ),
    query("get", &["rand_var_or_sref"], "A sampled number, or a loop whose `.extent` can be read.", |sch, args| {
        match args.value(0) {
            Value::Int(value) => Ok(Value::Int(*value)),
            _ => args.loop_at(sch, 0).map(Value::Header),
        }
    }),
    query("work_on", &["func_name"], "Chooses the function in which blocks are looked for.", |sch, args| {
        sch.work_on(args.text(0)?).map(Value::from)
    }),
    query("enter_postproc", &[], "Marks where a search's own steps end. It does nothing.", |_, _| Ok(Value::None)),
    query(
        "sample_categorical",
        &["candidates", "probs", "decision=None"],
        "The candidate at the index `decision`.",
        |sch, args| {
            require_decision(sch, args, 2)?;
            let (candidates, decision) = (args.ints(0)?, args.int(2)?);
            let found = usize::try_from(decision).ok().and_then(|at| candidates.get(at));
            let error = || {
                sch.refuse(format!("the decision is an index among {} candidates, and is {decision}", candidates.len()))
            };
            found.map(|&value| Value::Int(value)).ok_or_else(error)
        },
    ),
    query(
        "sample_perfect_tile",
        &["loop", "n", "max_innermost_factor=16", "decision=None"],
        "The factors in `decision`, repaired if they do not multiply to the loop's extent.",
        |sch, args| {
            require_decision(sch, args, 3)?;
            let (id, decision) = (args.loop_at(sch, 0)?, args.ints(3)?);
            if args.int(1)? != decision.len() as i128 {
                return Err(sch.refuse("the decision must have `n` factors"));
            }
            Ok(Value::list(
                sch.sample_perfect_tile(id, &decision)?
                    .into_iter()
                    .map(|factor| factor.map_or(Value::None, Value::Int)),
            ))
        },
    ),
    query(
        "sample_compute_location",
        &["block", "decision=None"],
        "A place for `compute_at`: a loop of the first consumer, -1 for where it is, or -2 for inline.",
        |sch, args| {
            require_decision(sch, args, 1)?;
            let id = args.block(sch, 0)?;
            Ok(match sch.sample_compute_location(id, args.int(1)?)? {
                Location::Loop(level) => Value::Loop(level),
                other => Value::Location(other),
            })
        },
    ),
    change(
        "split",
        &["loop", "factors", "preserve_unit_iters=True", "disable_predication=False"],
        "Makes a nest of one loop. One factor may be `None`.",
        |sch, args| {
            let id = args.loop_at(sch, 0)?;
            sch.split(id, &args.factors(1)?, args.flag(2, true)?).map(loops)
        },
    ),
    change("fuse", &["*loops", "preserve_unit_iters=True"], "Makes one loop of a nest.", |sch, args| {
        let ids = args.loops(sch, 0)?;
        sch.fuse(&ids, args.flag(1, true)?).map(Value::Loop)
    }),
    change("reorder", &["*ordered_loops"], "Puts loops of one nest in this order.", |sch, args| {
        args.loops(sch, 0).and_then(|ids| sch.reorder(&ids)).map(Value::from)
    }),
    change(
        "add_unit_loop",
        &["block_or_loop"],
        "Adds a loop of one iteration around a block or a loop.",
        |sch, args| args.either(sch, 0).and_then(|id| sch.add_unit_loop(id)).map(Value::Loop),
    ),
    change("parallel", &["loop"], "Runs a loop's iterations on the CPU's threads.", |sch, args| {
        set_kind(sch, args, ForKind::Parallel)
    }),
    change("vectorize", &["loop"], "Runs a loop's iterations as the lanes of vectors.", |sch, args| {
        set_kind(sch, args, ForKind::Vectorized)
    }),
    change("unroll", &["loop"], "Repeats a loop's body for each iteration.", |sch, args| {
        set_kind(sch, args, ForKind::Unrolled)
    }),
    change("bind", &["loop", "thread_axis"], "Runs a loop's iterations on a GPU's blocks or threads.", |sch, args| {
        set_kind(sch, args, ForKind::Thread(args.text(1)?.into()))
    }),
    change(
        "compute_at",
        MOVE,
        "Moves a producer into a loop of its consumers, for what each iteration needs.",
        |sch, args| move_block(sch, args, Schedule::compute_at, Schedule::compute_inline),
    ),
    change(
        "reverse_compute_at",
        MOVE,
        "Moves a consumer into a loop of its producer, for what each iteration makes.",
        |sch, args| move_block(sch, args, Schedule::reverse_compute_at, Schedule::reverse_compute_inline),
    ),
    change("compute_inline", &["block"], "Computes a block's values where its consumers load them.", |sch, args| {
        args.block(sch, 0).and_then(|id| sch.compute_inline(id)).map(Value::from)
    }),
    change("reverse_compute_inline", &["block"], "Merges a block into its only producer.", |sch, args| {
        args.block(sch, 0).and_then(|id| sch.reverse_compute_inline(id)).map(Value::from)
    }),
    change(
        "cache_read",
        &["block", "read_buffer_index", "storage_scope", "consumer_blocks=None"],
        "Copies a buffer to another scope, and reads the copy.",
        |sch, args| {
            let (id, consumers) = (args.block(sch, 0)?, args.blocks(sch, 3)?);
            sch.cache_read(id, args.index(sch, 1, id, Side::Read)?, args.text(2)?, &consumers).map(Value::Block)
        },
    ),
    change(
        "cache_write",
        &["block", "write_buffer_index", "storage_scope", "consumer_blocks=None"],
        "Writes a buffer in another scope, and then copies it.",
        |sch, args| {
            let (id, consumers) = (args.block(sch, 0)?, args.blocks(sch, 3)?);
            sch.cache_write(id, args.index(sch, 1, id, Side::Write)?, args.text(2)?, &consumers).map(Value::Block)
        },
    ),
    change(
        "reindex",
        &["block", "buffer"],
        "Copies a buffer to one that the block's axes index directly.",
        |sch, args| {
            let id = args.block(sch, 0)?;
            args.region(sch, 1, id).and_then(|(side, index)| sch.reindex(id, side, index)).map(Value::Block)
        },
    ),
    change(
        "set_scope",
        &["block", "buffer_index", "storage_scope"],
        "Moves a buffer that a block writes to another scope.",
        |sch, args| {
            let id = args.block(sch, 0)?;
            sch.set_scope(id, args.index(sch, 1, id, Side::Write)?, args.text(2)?).map(Value::from)
        },
    ),
    change(
        "storage_align",
        &["block", "buffer_index", "axis", "factor", "offset"],
        "Pads the stride of an axis to `offset` more than a multiple of `factor`.",
        |sch, args| {
            let id = args.block(sch, 0)?;
            sch.storage_align(id, args.index(sch, 1, id, Side::Write)?, args.int(2)?, args.int(3)?, args.int(4)?)
                .map(Value::from)
        },
    ),
    change(
        "decompose_reduction",
        &["block", "loop"],
        "Makes a block of a reduction's `T.init`, ahead of a loop.",
        |sch, args| {
            let (id, level) = (args.block(sch, 0)?, args.loop_at(sch, 1)?);
            sch.decompose_reduction(id, level).map(Value::Block)
        },
    ),
    change(
        "rfactor",
        &["loop", "factor_axis"],
        "Gives each iteration of a reduction's loop a partial result.",
        |sch, args| {
            let level = args.loop_at(sch, 0)?;
            sch.rfactor(level, args.int(1)?).map(Value::Block)
        },
    ),
    change(
        "pad_einsum",
        &["block", "padding"],
        "Rounds a block's axes up to multiples, over padded copies of its buffers.",
        |sch, args| {
            let id = args.block(sch, 0)?;
            sch.pad_einsum(id, &args.ints(1)?).map(Value::from)
        },
    ),
    change(
        "transform_layout",
        &["block", "buffer", "index_map", "pad_value=None", "assume_injective_transform=False"],
        "Gives the elements of a buffer new places.",
        |sch, args| {
            let id = args.block(sch, 0)?;
            let buffer = args.buffer(sch, 1, id)?;
            sch.transform_layout(id, &buffer, args.map(2)?, args.is_given(3)).map(Value::from)
        },
    ),
    change(
        "transform_block_layout",
        &["block", "index_map"],
        "Gives a block new axes, and a loop for each.",
        |sch, args| {
            let id = args.block(sch, 0)?;
            sch.transform_block_layout(id, args.map(1)?).map(Value::from)
        },
    ),
    change(
        "blockize",
        &["target", "preserve_unit_iters=True"],
        "Makes a block of a loop and the block inside it.",
        |sch, args| {
            if let Value::List(_) = args.value(0) {
                return Err(sch.unsupported("`blockize` of a list of blocks"));
            }
            let level = args.loop_at(sch, 0)?;
            sch.blockize(level, args.flag(1, true)?).map(Value::Block)
        },
    ),
    change(
        "tensorize",
        &["block_or_loop", "tensor_intrin", "preserve_unit_iters=True"],
        "Replaces the loops of a tile with a wmma or mma intrinsic.",
        |sch, args| {
            let target = args.either(sch, 0)?;
            sch.tensorize(target, args.text(1)?, args.flag(2, true)?).map(Value::from)
        },
    ),
    change(
        "annotate",
        &["block_or_loop", "ann_key", "ann_val"],
        "Adds an annotation, unless the key has one.",
        |sch, args| {
            let id = args.either(sch, 0)?;
            sch.annotate(id, args.text(1)?, args.annotation(2, args.value(2))?);
            Ok(Value::None)
        },
    ),
    change("unannotate", &["block_or_loop", "ann_key"], "Removes an annotation.", |sch, args| {
        let id = args.either(sch, 0)?;
        sch.unannotate(id, args.text(1)?).map(Value::from)
    }),
    query(
        "use_target",
        &["target"],
        "irc's own. Names the target that the steps below make their loops for.",
        |sch, args| {
            sch.target = Some(Target::parse(args.text(0)?).map_err(|why| sch.refuse(why))?);
            Ok(Value::None)
        },
    ),
    change(
        "vector_loops",
        &["blocks", "lanes"],
        "irc's own, for a CPU. Parallel loops, with vectors along the result or along a reduction.",
        |sch, args| apply_form(sch, args, Form::VectorLoops { lanes: args.size(1, 256)? }),
    ),
    change(
        "register_tiles",
        &["blocks", "rows", "lanes"],
        "irc's own, for a CPU. A contraction in tiles that stay in the vector registers, with one operand packed.",
        |sch, args| apply_form(sch, args, Form::RegisterTiles { rows: args.size(1, 32)?, lanes: args.size(2, 256)? }),
    ),
    change(
        "row_blocks",
        &["blocks", "rows"],
        "irc's own. Computes blocks that go along the same rows together, this many rows at a time.",
        |sch, args| apply_form(sch, args, Form::RowBlocks { rows: args.size(1, 1024)? }),
    ),
    change(
        "thread_elements",
        &["blocks", "threads"],
        "irc's own, for a GPU. A thread for each element or short vector, in blocks of this many.",
        |sch, args| apply_form(sch, args, Form::ThreadElements { threads: args.size(1, 1024)? }),
    ),
    change(
        "thread_rows",
        &["blocks", "threads"],
        "irc's own, for a GPU. This many threads for each row, which stays in their registers between reductions.",
        |sch, args| apply_form(sch, args, Form::ThreadRows { threads: args.size(1, 1024)? }),
    ),
    change(
        "staged_tiles",
        &["blocks", "tile", "own", "stages=1", "split=1", "tensor_cores=False"],
        "irc's own, for a GPU. A contraction whose operands pass through shared memory.",
        |sch, args| {
            let [stages, split] = [3, 4].map(|at| if args.is_given(at) { args.size(at, 1024) } else { Ok(1) });
            let (tile, own, tensor_cores) = (args.sizes(1, 512)?, args.sizes(2, 512)?, args.flag(5, false)?);
            apply_form(
                sch,
                args,
                Form::StagedTiles(Staging { tile, own, stages: stages?, split: split?, tensor_cores }),
            )
        },
    ),
];
