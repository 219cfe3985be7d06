//! ConvertLayout and AlterOpLayout: give some operators another layout, and carry it on through their users.
//!
//! An operator that is given a layout has a `layout_transform` on each side. The one after it then sinks
//! through each user that can work in that layout, until it cancels against another or a user needs it.

mod sink;

use super::KeptOps;
use super::build::{self, Applied, Builder, text};
use crate::base::pass::{Pass, PassOver, options};
use crate::base::target::DeviceKind;
use crate::base::{Code, DType, Diagnostic, Span, Target, VectorUnit};
use crate::relay::device::kind_named;
use crate::relay::ir::*;
use crate::relay::ops::conv::Conv;
use crate::relay::ops::layout::Layout;
use crate::relay::ops::{self, AttrValue, Op};
use rustc_hash::{FxHashMap, FxHashSet};

options! {
    pub struct AlterOptions {
        /// The target of the calls that no annotation places.
        target: Target = "'llvm'",
        /// The operators whose calls are left as they are.
        keep: KeptOps = "[]",
    }
}

pub static ALTER_OP_LAYOUT: PassOver<Module, AlterOptions> = Pass {
    level: 3,
    details: "A float32 `nn.conv2d` on a CPU, with known channels and either one group or one for each channel, becomes \
        `nn.contrib_conv2d_NCHWc`. The block of output channels is the width of a register tile (32 for AVX-512, 16 \
        for AVX and NEON, 8 for SSE) if that divides them. Otherwise it is all of them if there are 8 to 512, or else \
        the largest power of two from 4 that divides them, and a call with no such block is left. That of input channels is chosen likewise, or else is all of them if there are under 16, or \
        else 1. On a GPU, a float `nn.conv2d` gets `NHWC` data and an `OHWI` kernel, or `HWOI` if it is depthwise, and \
        under 8 input channels are padded with zeros to 16 bytes. The layout is carried on as ConvertLayout does.",
    changes_floats: true,
    ..Pass::new(
        "AlterOpLayout",
        "Lays out the channels of convolutions to fill the target's vectors.",
        |module, options, _| alter(module, &options.target, &options.keep.0),
    )
};

options! {
    pub struct ConvertOptions {
        /// For each convolution, pool or resize, the layout of its data and then of its kernel, as in `{'nn.conv2d':
        /// ['NHWC', 'default']}`.
        desired_layouts: Vec<(String, Vec<String>)> = "{}",
        /// The operators whose calls are left as they are.
        keep: KeptOps = "[]",
    }
}

pub static CONVERT_LAYOUT: PassOver<Module, ConvertOptions> = Pass {
    level: 3,
    details: "The new layout is carried on through elementwise operators, pools, reductions, norms, slices, `nn.pad`, \
        `split` and `concatenate`, and is changed back where an operator needs the old one. Transforms that meet \
        cancel or merge. A call is left if a block does not divide its axis.",
    changes_floats: true,
    ..Pass::new("ConvertLayout", "Gives operators the layouts that you name.", |module, options, diagnostics| {
        diagnostics.extend(convert(module, &options.desired_layouts, &options.keep.0).err())
    })
};

/// The layouts that one call is to have. Its result has that of its data, unless `out` is given.
struct Wanted {
    data: Layout,
    kernel: Option<Layout>,
    out: Option<Layout>,
    /// How many input channels of zeros to add, which are last in both layouts.
    padding: i64,
}

/// ConvertLayout. Each operator's name comes with the layout of its data, and perhaps that of its kernel.
pub fn convert(module: &mut Module, desired: &[(String, Vec<String>)], keep: &[String]) -> Result<(), Diagnostic> {
    let span = module.defs.first().map_or(Span::NONE, |def| def.span);
    let read = |(name, layouts): &(String, Vec<String>)| {
        read_desired(name, layouts)
            .map_err(|why| Diagnostic::error(Code::BadArgument, span, format!("`desired_layouts` {why}")))
    };
    let desired: FxHashMap<Op, _> = desired.iter().map(read).collect::<Result<_, _>>()?;
    build::optimize(module, |old, free| {
        propagate(old, free, keep, |_, call| {
            let (data, kernel) = desired.get(&call.op)?.clone();
            let kernel = kernel.or_else(|| default_kernel(call, &data));
            Some(Wanted { data, kernel, out: None, padding: 0 })
        })
    });
    Ok(())
}

fn read_desired(name: &str, layouts: &[String]) -> Result<(Op, (Layout, Option<Layout>)), String> {
    let op = Op::named(name).ok_or_else(|| format!("names `{name}`, which is not an operator"))?;
    let (most, data_axes, kernel_axes) = match op.kind() {
        ops::Kind::Conv(Conv::Forward(spatial) | Conv::Transposed(spatial)) => {
            (2, format!("NC{spatial}"), format!("OI{spatial}"))
        }
        ops::Kind::Pool(_) | ops::Kind::Resize(_) if op.params().len() == 1 => {
            (1, format!("NC{}", op.spatial_axes()), String::new())
        }
        _ => return Err(format!("names `{name}`, which has no layout of its own")),
    };
    if !(1..=most).contains(&layouts.len()) {
        let wanted = if most == 1 { "one layout" } else { "the layout of its data, then that of its kernel" };
        return Err(format!("must give `{name}` {wanted}"));
    }
    let parse = |text: &String, axes: &str| {
        let fits = |layout: &Layout| {
            axes.chars().all(|name| layout.position(name).is_some())
                && layout.axes.iter().all(|axis| axes.contains(axis.name))
        };
        Layout::parse(text)
            .filter(fits)
            .ok_or_else(|| format!("gives `{name}` `{text}`, which is not a layout of `{axes}`"))
    };
    let kernel = layouts.get(1).filter(|text| *text != "default").map(|text| parse(text, &kernel_axes));
    Ok((op, (parse(&layouts[0], &data_axes)?, kernel.transpose()?)))
}

/// The kernel layout that TVM pairs with a layout of the data.
fn default_kernel(call: &Applied, data: &Layout) -> Option<Layout> {
    let ops::Kind::Conv(conv @ (Conv::Forward(spatial) | Conv::Transposed(spatial))) = call.op.kind() else {
        return None;
    };
    let groups = call.attrs.int("groups");
    let is_depthwise = groups > 1 && groups == call.attrs.int("channels");
    let plain = match (data.position('N'), data.position('C'), conv) {
        (Some(0), Some(1), Conv::Forward(_)) => format!("OI{spatial}"),
        (Some(0), Some(1), Conv::Transposed(_)) => format!("IO{spatial}"),
        (Some(0), ..) if !is_depthwise => format!("{spatial}IO"),
        _ => format!("{spatial}OI"),
    };
    let blocks = data.block('C').map(|block| format!("{}i{block}o", if is_depthwise { 1 } else { block }));
    Layout::parse(&(plain + &blocks.unwrap_or_default()))
}

/// AlterOpLayout. `target` is that of the calls which name no device.
pub fn alter(module: &mut Module, target: &Target, keep: &[String]) {
    build::optimize(module, |old, free| {
        let (devices, mut follows_conv) = (build::nearest_devices(old), old.per_node(false));
        for id in old.ids() {
            let is_conv = |id: Id| matches!(old[id].kind, Kind::Op { op, .. } if op.name() == "nn.conv2d");
            follows_conv[id] =
                old[id].kind.operands().into_iter().any(|operand| follows_conv[operand] || is_conv(operand));
        }
        propagate(old, free, keep, |id, call| {
            let kind = devices[id].as_ref().and_then(|device| device.kind);
            // As when it is compiled, the given target wins over the program's for the same kind of device.
            let named = devices[id].as_ref().and_then(|device| device.target.as_ref());
            let own = named.filter(|_| target.device() != DeviceKind::Cpu).unwrap_or(target);
            let is_on_cpu = kind.map_or(target.device() == DeviceKind::Cpu, |_| kind == kind_named("cpu"));
            (call.name() == "nn.conv2d").then(|| {
                if is_on_cpu { blocked(old, id, VectorUnit::of(own), follows_conv[id]) } else { channels_last(old, id) }
            })?
        })
    });
}

/// Chooses layouts for a convolution whose blocks of channels fill a CPU's vector registers. Only the numbers of
/// channels need to be known.
fn blocked(graph: &Graph, id: Id, unit: VectorUnit, follows_conv: bool) -> Option<Wanted> {
    let call = Applied::of(&graph[id])?;
    let size = |id: Id, layout: &str, name: char| {
        let tensor = graph[id].ty.as_tensor().filter(|tensor| tensor.dtype == DType::FLOAT32)?;
        let layout = Layout::parse(layout).filter(|layout| !has_blocks(layout))?;
        let is_empty = tensor.shape.iter().any(|dim| dim.known() == Some(0));
        tensor.shape[layout.position(name)?].known().filter(|_| !is_empty).map(|size| size as usize)
    };
    let (inputs, outputs) =
        (size(call.args[0], call.attrs.str("data_layout"), 'C')?, size(id, call.out_layout(), 'C')?);
    size(call.args[1], call.attrs.str("kernel_layout"), 'O')?;
    // The lowering pads a block that no full tile divides, which wastes less than narrow tiles would.
    const MAX_WHOLE: usize = 512;
    let block = |channels: usize| {
        let mut blocks = unit.blocks(DType::FLOAT32).map(|block| block as usize).peekable();
        let is_ragged =
            blocks.peek().is_some_and(|&full| !channels.is_multiple_of(full) && (8..=MAX_WHOLE).contains(&channels));
        if is_ragged { Some(channels) } else { blocks.find(|&block| channels.is_multiple_of(block)) }
    };
    let (out, groups) = (block(outputs)?, call.attrs.int("groups") as usize);
    let (data, kernel) = match block(inputs).unwrap_or(if inputs < 16 { inputs } else { 1 }) {
        inner if groups == 1 => (inner, inner),
        // Changing the layout would take longer than a depthwise convolution does with vectors along its rows.
        _ if !follows_conv && size(id, call.out_layout(), 'W').is_some_and(|width| width >= 32) => return None,
        _ if groups == inputs && groups == outputs => (out, 1),
        _ => return None,
    };
    Some(Wanted {
        data: Layout::parse(&format!("NCHW{data}c"))?,
        kernel: Layout::parse(&format!("OIHW{kernel}i{out}o")),
        out: Layout::parse(&format!("NCHW{out}c")),
        padding: 0,
    })
}

/// Chooses layouts in which a GPU reads both operands of a convolution in vectors, along the sum.
fn channels_last(graph: &Graph, id: Id) -> Option<Wanted> {
    const VECTOR_BYTES: i64 = 16;
    let call = Applied::of(&graph[id])?;
    let [data, kernel] = ["data_layout", "kernel_layout"]
        .map(|name| Layout::parse(call.attrs.str(name)).filter(|layout| !has_blocks(layout)));
    let [image, weight] =
        [0, 1].map(|arg| graph[call.args[arg]].ty.as_tensor().filter(|tensor| tensor.dtype.is_float()));
    let (inputs, each) = (image?.shape[data?.position('C')?].known()?, weight?.shape[kernel?.position('I')?].known()?);
    let (groups, lanes) = (call.attrs.int("groups"), VECTOR_BYTES / image?.dtype.bytes() as i64);
    // A depthwise weight may have its multiplier along `I`, which a change of layout would mix up.
    (inputs > 0 && each * groups == inputs).then_some(())?;
    Some(Wanted {
        data: Layout::parse("NHWC")?,
        kernel: Layout::parse(if each == 1 && groups > 1 { "HWOI" } else { "OHWI" }),
        out: None,
        padding: if groups == 1 && inputs < 8 { (-inputs).rem_euclid(lanes) } else { 0 },
    })
}

fn has_blocks(layout: &Layout) -> bool {
    layout.axes.iter().any(|axis| axis.block.is_some())
}

/// A call to `layout_transform` that adds no padding, so that it can be undone.
#[derive(Clone)]
pub(super) struct Transform {
    pub value: Id,
    pub from: Layout,
    pub to: Layout,
}

impl Transform {
    pub fn of(graph: &Graph, node: &Node) -> Option<Transform> {
        let call = Applied::of(node).filter(|call| call.name() == "layout_transform")?;
        let (from, to) = (Layout::parse(call.attrs.str("src_layout"))?, Layout::parse(call.attrs.str("dst_layout"))?);
        let transform = Transform { value: call.args[0], from, to };
        transform.divides(graph).then_some(transform)
    }

    fn divides(&self, graph: &Graph) -> bool {
        let whole = |name: char| {
            let outer = graph[self.value].ty.as_tensor()?.shape.get(self.from.position(name)?)?.known()?;
            outer.checked_mul(self.from.block(name).unwrap_or(1).into())
        };
        self.to.axes.iter().all(|axis| match axis.block {
            Some(block) if self.from.block(axis.name) != Some(block) => {
                whole(axis.name).is_some_and(|size| size % i64::from(block) == 0)
            }
            _ => true,
        })
    }

    /// Merges it with the transform that made its operand, if there is one.
    pub fn merged(self, graph: &Graph) -> Transform {
        match Transform::of(graph, &graph[self.value]) {
            Some(inner) if inner.to == self.from => Transform { to: self.to, ..inner },
            _ => self,
        }
    }

    /// Adds the call to the graph. It gives `None` if a block does not divide its axis.
    pub fn add(&self, build: &mut Builder) -> Option<Id> {
        if self.from == self.to {
            return Some(self.value);
        }
        self.divides(build.graph).then_some(())?;
        build.call(
            "layout_transform",
            &[self.value],
            &[("src_layout", text(&self.from)), ("dst_layout", text(&self.to))],
        )
    }
}

struct Propagator<'e, 'g> {
    build: &'e mut Builder<'g>,
    /// The transforms that have been added, by their operand and layouts.
    converted: &'e mut FxHashMap<(Id, String, String), Id>,
    /// The nodes that only take a result back to its old layout: transforms, and tuples of them.
    sinking: &'e mut FxHashSet<Id>,
}

fn propagate(
    old: &Graph,
    free: &PerNode<bool>,
    keep: &[String],
    choose: impl Fn(Id, &Applied) -> Option<Wanted>,
) -> Graph {
    let (mut converted, mut sinking) = (FxHashMap::default(), FxHashSet::default());
    build::replacing(old, |build, _, id, node| {
        if let Kind::Field(tuple, index) = node.kind {
            let Kind::Tuple(fields) = &build.graph[tuple].kind else { return None };
            return sinking.contains(&tuple).then(|| fields[index]);
        }
        let call = Applied::of(node).filter(|call| free[id] && !call.is_among(keep))?;
        let mut propagator = Propagator { build, converted: &mut converted, sinking: &mut sinking };
        match choose(id, &call) {
            Some(wanted) => propagator.give(&call, &wanted),
            None => propagator.sink(&call, node),
        }
    })
}

impl Propagator<'_, '_> {
    fn convert(&mut self, value: Id, from: &Layout, to: &Layout) -> Option<Id> {
        let transform = Transform { value, from: from.clone(), to: to.clone() };
        if from == to {
            return Some(value);
        }
        let transform = transform.merged(self.build.graph);
        let key = (transform.value, transform.from.to_string(), to.to_string());
        let known = self.converted.get(&key).copied();
        let id = known.or_else(|| transform.add(self.build))?;
        self.converted.insert(key, id);
        Some(id)
    }

    /// Takes a result from its new layout back to its old one. In a tuple, that is each field with enough axes.
    fn restore(&mut self, result: Id, new: &Layout, old: &Layout) -> Option<Id> {
        let ty = self.build.graph[result].ty.clone();
        let restored = match ty.as_tensor() {
            Some(tensor) if new == old || tensor.shape.len() != new.axes.len() => return Some(result),
            Some(_) => self.convert(result, new, old)?,
            None => {
                let field = |index: usize| {
                    let field = self.build.field(result, index)?;
                    self.restore(field, new, old)
                };
                let fields = (0..ty.parts().count()).map(field).collect::<Option<_>>()?;
                self.build.tuple(fields)
            }
        };
        self.sinking.insert(restored);
        Some(restored)
    }

    /// A tensor of four axes, with `count` zeros at the end of the last.
    fn padded(&mut self, tensor: Id, count: i64) -> Option<Id> {
        if count == 0 {
            return Some(tensor);
        }
        let widths = [0, 0, 0, count].map(|after| build::ints([0, after]));
        let zero = self.build.scalar(0.0, self.build.graph[tensor].ty.as_tensor()?.dtype)?;
        self.build.call("nn.pad", &[tensor, zero], &[("pad_width", AttrValue::List(widths.into()))])
    }

    fn give(&mut self, call: &Applied, wanted: &Wanted) -> Option<Id> {
        let layout = |name: &str| Layout::parse(call.attrs.str(name));
        let Some(kernel) = &wanted.kernel else {
            let old = layout("layout")?;
            let data = self.convert(call.args[0], &old, &wanted.data)?;
            let changes = [("layout", text(&wanted.data)), ("out_layout", text(&wanted.data))];
            let changes = &changes[..1 + usize::from(call.attrs.has("out_layout"))];
            let result = self.build.changed(call.name(), call, &[data], changes)?;
            return self.restore(result, &wanted.data, &old);
        };
        let data = self.convert(call.args[0], &layout("data_layout")?, &wanted.data)?;
        let weight = self.convert(call.args[1], &layout("kernel_layout")?, kernel)?;
        let [data, weight] = [data, weight].map(|tensor| self.padded(tensor, wanted.padding));
        let (data, weight) = (data?, weight?);
        let is_blocked = call.name() == "nn.conv2d" && has_blocks(&wanted.data);
        let name = if is_blocked { "nn.contrib_conv2d_NCHWc" } else { call.name() };
        let out = wanted.out.as_ref().map_or(AttrValue::None, text);
        let changes = [("data_layout", text(&wanted.data)), ("kernel_layout", text(kernel)), ("out_layout", out)];
        let result = self.build.changed(name, call, &[data, weight], &changes)?;
        self.restore(result, wanted.out.as_ref().unwrap_or(&wanted.data), &Layout::parse(call.out_layout())?)
    }
}
