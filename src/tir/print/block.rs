//! Blocks.

use super::Printer;
use super::scope::Frame;
use crate::tir::ir::*;

impl Printer {
    pub(super) fn block(&mut self, block: &Block) {
        block.axes.iter().for_each(|axis| self.declare_if_loose(&axis.var));
        self.put(self.either("with T.block(", "with T.sblock("));
        self.quoted(&block.name);
        self.put("):\n");
        let frame = Frame::new(self.frame().indent + 1, self.usage.end_of(self.next - 1));
        self.frames.push(frame);

        let mut axes = &block.axes[..];
        while let [first, ..] = axes {
            let run = axes.iter().take_while(|axis| self.follows_a_loop(axis)).count();
            let start = self.start_line();
            let (printed, rest) = axes.split_at(run.max(1));
            if run > 1 {
                self.remap(printed)
            } else {
                self.axis(first)
            }
            let names: Vec<Name> = printed.iter().map(|axis| self.define_var(&axis.var)).collect();
            self.out.insert_str(start, &names.join(", "));
            axes = rest;
        }
        if let Some(predicate) = &block.predicate {
            self.call_line("T.where(", |this| this.expr(predicate));
        }
        // A block may list the buffers that it defines, which must then come first.
        let is_own =
            |buffer: &Buffer| block.allocs.contains(buffer) || block.matches.iter().any(|each| each.buffer == *buffer);
        let buffers_first = block.reads.iter().chain(&block.writes).any(|region| is_own(&region.buffer));
        if buffers_first {
            self.own_buffers(block);
        }
        self.call_line("T.reads(", |this| this.separated(&block.reads, Self::region));
        self.call_line("T.writes(", |this| this.separated(&block.writes, Self::region));
        if !block.annotations.is_empty() {
            self.call_line(self.either("T.block_attr(", "T.sblock_attr("), |this| this.attrs(block.annotations.iter()));
        }
        if !buffers_first {
            self.own_buffers(block);
        }
        if let Some(init) = &block.init {
            self.start_line();
            self.put("with T.init():\n");
            self.branch(init);
        }
        self.statements(&block.body);
        self.close_frame();
    }

    pub(super) fn own_buffers(&mut self, block: &Block) {
        for buffer in &block.allocs {
            self.buffer_line(buffer, self.either("T.alloc_buffer(", "T.sblock_alloc_buffer("), |_| {});
        }
        for Match { buffer, source } in &block.matches {
            self.buffer_line(buffer, "T.match_buffer(", |this| this.region(source));
        }
    }

    fn call_line(&mut self, call: &str, arguments: impl FnOnce(&mut Self)) {
        self.start_line();
        self.put(call);
        arguments(self);
        self.put(")\n");
    }

    /// Whether `T.axis.remap` can give this axis.
    fn follows_a_loop(&self, axis: &Axis) -> bool {
        let range = axis.value.as_var().and_then(|var| self.loops.get(var));
        matches!(axis.kind, AxisKind::Spatial | AxisKind::Reduce)
            && range == Some(&axis.domain)
            && axis.var.dtype() == axis.value.dtype
    }

    fn remap(&mut self, axes: &[Axis]) {
        self.put(" = T.axis.remap(\"");
        self.out.extend(axes.iter().map(|axis| if axis.kind == AxisKind::Spatial { 'S' } else { 'R' }));
        self.put("\", [");
        self.separated(axes, |this, axis| this.expr(&axis.value));
        self.put("])\n");
    }

    fn axis(&mut self, axis: &Axis) {
        self.put(match axis.kind {
            AxisKind::Spatial => " = T.axis.spatial(",
            AxisKind::Reduce => " = T.axis.reduce(",
            AxisKind::Scan => " = T.axis.scan(",
            AxisKind::Opaque => " = T.axis.opaque(",
        });
        if axis.domain.min.as_int() == Some(0) {
            self.expr(&axis.domain.extent);
        } else {
            self.put("(");
            self.bounds(&axis.domain);
            self.put(")");
        }
        self.put(", ");
        self.expr(&axis.value);
        self.put(")\n");
    }
}
