//! The definitions of buffers.

use super::Printer;
use crate::base::DType;
use crate::tir::ir::*;
use crate::tir::visit::any_part;
use std::fmt::Write;

/// Whether the buffer's pointer has the type that the reader gives to one that it makes up.
pub fn has_usual_pointer(buffer: &Buffer) -> bool {
    matches!(&buffer.data.ty, Type::Pointer { element, .. } if *element == buffer.dtype.stored())
}

/// Whether the call that defines a buffer may also make its pointer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pointer {
    MayBeNew,
    /// `T.decl_buffer` with no `data` would allocate.
    Given,
    /// It does allocate.
    Allocated,
}

/// How the variables that a buffer is the first to name are written.
#[derive(Default)]
pub struct Fields {
    /// The variables that are written as a field of the buffer, such as `A.data`, each with that text.
    inline: Vec<(Var, String)>,
}

impl Fields {
    pub fn with_data(buffer: &Buffer) -> Fields {
        Fields { inline: vec![(buffer.data.clone(), "data".to_owned())] }
    }

    fn is_inline(&self, var: Option<&Var>) -> bool {
        self.inline.iter().any(|(known, _)| Some(known) == var)
    }
}

impl Printer {
    pub(super) fn buffer_param(&mut self, buffer: &Buffer) {
        let name = self.name_buffer(buffer, Fields::with_data(buffer), 0);
        _ = write!(self.out, "{name}: T.Buffer(");
        self.tuple(&buffer.shape, Self::expr);
        _ = write!(self.out, ", \"{}\")", buffer.dtype);
    }

    /// A whole line: `name = `, then `call`, what `source` writes, and the buffer's arguments.
    pub(super) fn buffer_line(&mut self, buffer: &Buffer, call: &str, source: impl FnOnce(&mut Self)) {
        let frame = self.frames.len() - 1;
        let fields = self.new_fields(buffer, Pointer::MayBeNew, frame);
        let start = self.start_line();
        self.put(call);
        source(self);
        self.put(if self.out.ends_with('(') { "" } else { ", " });
        self.buffer_arguments(buffer, &fields);
        let name = self.name_buffer(buffer, fields, frame);
        self.out.insert_str(start, &format!("{name} = "));
        self.put(")\n");
    }

    /// The lines that declare, for `frame`, a buffer that no statement defines.
    pub(super) fn buffer_declaration(&mut self, buffer: &Buffer, frame: usize) -> Name {
        let fields = self.new_fields(buffer, Pointer::MayBeNew, frame);
        let start = self.out.len();
        self.buffer_arguments(buffer, &fields);
        let name = self.name_buffer(buffer, fields, frame);
        self.out.insert_str(start, &format!("{}{name} = T.Buffer(", "    ".repeat(self.frames[frame].indent)));
        self.put(")\n");
        name
    }

    /// Writes the line that declares the buffer's new variables, if some cannot be written inline.
    pub(super) fn new_fields(&mut self, buffer: &Buffer, pointer: Pointer, frame: usize) -> Fields {
        let end = self.frames[frame].end;
        let is_new = |var: &Var| {
            let uses = self.usage.var(var);
            self.name_of(var.id()).is_none() && !(uses.is_loose && (uses.definitions > 0 || uses.last > end))
        };
        let mentions =
            |var: &Var| buffer.layout().filter(|part| any_part(part, |part| part.as_var() == Some(var))).count();
        let index_type = Type::Prim(buffer.shape.first().map_or(DType::INT32, |size| size.dtype));
        let can_be_inline = |var: &Var| mentions(var) == 1 && var.ty == index_type && !var.is_size;

        let mut fields = Fields::default();
        let mut apart: Vec<&Var> = Vec::new();
        let shape = buffer.shape.iter().map(|size| (size.as_var(), None));
        let data = (pointer != Pointer::Given).then_some((Some(&buffer.data), Some(None)));
        let strides = buffer.strides.iter().enumerate().map(|(axis, stride)| (stride.as_var(), Some(Some(axis))));
        let offset = (buffer.elem_offset.as_var(), Some(None));
        for (var, part) in shape.chain(data).chain(strides).chain([offset]) {
            let Some(var) = var.filter(|var| is_new(var) && !apart.contains(var)) else { continue };
            match part {
                Some(None) if *var == buffer.data && (pointer == Pointer::Allocated || has_usual_pointer(buffer)) => {
                    fields.inline.push((var.clone(), "data".to_owned()));
                }
                Some(Some(axis)) if can_be_inline(var) => fields.inline.push((var.clone(), format!("strides[{axis}]"))),
                Some(None) if can_be_inline(var) => fields.inline.push((var.clone(), "elem_offset".to_owned())),
                _ => apart.push(var),
            }
        }
        if !apart.is_empty() {
            self.out.extend(std::iter::repeat_n("    ", self.frames[frame].indent));
            self.separated(&apart, |this, var| {
                let name = this.define_in(frame, var.id(), &var.name);
                this.put(&name);
            });
            self.put(" = ");
            self.separated(apart, Self::declaration);
            self.put("\n");
        }
        fields
    }

    pub(super) fn name_buffer(&mut self, buffer: &Buffer, fields: Fields, frame: usize) -> Name {
        let name = self.define_in(frame, buffer.id(), &buffer.name);
        if self.is_tirx() && fields.is_inline(Some(&buffer.data)) {
            self.tirx.owners.insert(buffer.data.clone(), buffer.clone());
        } else if self.tirx.owners.contains_key(&buffer.data) {
            self.tirx.last_views.insert(buffer.data.clone(), buffer.clone());
        }
        for (var, part) in fields.inline {
            self.write_as(var.id(), format!("{name}.{part}").into(), frame);
        }
        name
    }

    pub(super) fn buffer_arguments(&mut self, buffer: &Buffer, fields: &Fields) {
        self.shape_and_type(buffer);
        self.buffer_options(buffer, fields, "global");
    }

    pub(super) fn shape_and_type(&mut self, buffer: &Buffer) {
        self.tuple(&buffer.shape, Self::expr);
        if buffer.dtype != DType::FLOAT32 {
            _ = write!(self.out, ", \"{}\"", buffer.dtype.spelled(self.dialect));
        }
    }

    /// The keyword arguments. The call implies `scope`.
    pub(super) fn buffer_options(&mut self, buffer: &Buffer, fields: &Fields, scope: &str) {
        if !fields.is_inline(Some(&buffer.data)) {
            self.put(", data=");
            self.var(&buffer.data);
        }
        if !buffer.strides.is_empty() {
            self.put(", strides=");
            self.tuple(&buffer.strides, |this, stride| match stride.as_var() {
                Some(var) if fields.is_inline(Some(var)) => this.quoted(&var.name),
                _ => this.expr(stride),
            });
        }
        let offset_is_inline = fields.is_inline(buffer.elem_offset.as_var());
        let index_type = buffer.shape.first().map_or(DType::INT32, |size| size.dtype);
        let has_own_type = self.is_tirx() && buffer.elem_offset.dtype != index_type;
        // With an `offset_factor` and no offset, the reader makes a variable for the offset.
        if !offset_is_inline && (buffer.elem_offset.as_int() != Some(0) || buffer.offset_factor != 1 || has_own_type) {
            self.put(", elem_offset=");
            self.expr(&buffer.elem_offset);
        }
        if buffer.scope() != scope {
            self.put(", scope=");
            self.quoted(buffer.scope());
        }
        if buffer.align != BufferData::DEFAULT_ALIGN {
            _ = write!(self.out, ", align={}", buffer.align);
        }
        if offset_is_inline || buffer.offset_factor != 1 {
            _ = write!(self.out, ", offset_factor={}", buffer.offset_factor);
        }
        if buffer.auto_broadcast {
            self.put(", buffer_type=\"auto\"");
        }
        if !buffer.axis_separators.is_empty() {
            _ = write!(self.out, ", axis_separators={:?}", buffer.axis_separators);
        }
    }
}
