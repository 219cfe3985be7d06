//! Links assembly to the source, through LLVM's line tables. A statement's "line" is its offset, plus one.

use crate::base::{Span, links};
use inkwell::builder::Builder;
use inkwell::context::Context;
use inkwell::debug_info::{AsDIScope, DICompileUnit, DIFlags, DIFlagsConstants, DISubprogram, DebugInfoBuilder};
use inkwell::debug_info::{DWARFEmissionKind, DWARFSourceLanguage, debug_metadata_version};
use inkwell::module::{FlagBehavior, Module};

pub struct Lines<'c> {
    context: &'c Context,
    builder: DebugInfoBuilder<'c>,
    unit: DICompileUnit<'c>,
}

impl<'c> Lines<'c> {
    pub fn new(context: &'c Context, module: &Module<'c>) -> Lines<'c> {
        let version = context.i32_type().const_int(debug_metadata_version().into(), false);
        module.add_basic_value_flag("Debug Info Version", FlagBehavior::Warning, version);
        let (language, kind) = (DWARFSourceLanguage::C, DWARFEmissionKind::LineTablesOnly);
        let (builder, unit) = module.create_debug_info_builder(
            true, language, "source", "", "irc", true, "", 0, "", kind, 0, false, false, "", "",
        );
        Lines { context, builder, unit }
    }

    fn subprogram(&self) -> DISubprogram<'c> {
        let (file, flags) = (self.unit.get_file(), DIFlags::ZERO);
        let ty = self.builder.create_subroutine_type(file, None, &[], flags);
        self.builder.create_function(
            self.unit.as_debug_info_scope(),
            "f",
            None,
            file,
            0,
            ty,
            true,
            true,
            0,
            flags,
            true,
        )
    }

    /// Gives the instructions from now on the place of `span`.
    pub fn locate(&self, builder: &Builder<'c>, span: Span) {
        let scope = builder
            .get_current_debug_location()
            .map_or_else(|| self.subprogram().as_debug_info_scope(), |last| last.get_scope());
        let line = if span.is_none() { 0 } else { span.start + 1 };
        builder.set_current_debug_location(self.builder.create_debug_location(self.context, line, 0, scope, None));
    }

    /// Gives each instruction its own function as its scope, which is known only now that loops have been outlined.
    pub fn finish(self, module: &Module<'c>) {
        for function in module.get_functions().filter(|function| function.count_basic_blocks() > 0) {
            let subprogram = self.subprogram();
            function.set_subprogram(subprogram);
            for instruction in function.get_basic_blocks().into_iter().flat_map(|block| block.get_instructions()) {
                let (line, scope) = (
                    instruction.get_debug_location().map_or(0, |own| own.get_line()),
                    subprogram.as_debug_info_scope(),
                );
                instruction.set_debug_location(Some(self.builder.create_debug_location(
                    self.context,
                    line,
                    0,
                    scope,
                    None,
                )));
            }
        }
        self.builder.finalize();
    }
}

/// The assembly with a mark on each instruction, and without the tables that the marks come from.
pub fn marked(assembly: &str) -> String {
    let (mut text, mut mark, mut is_in_table) = (String::new(), String::new(), false);
    for line in assembly.lines() {
        let words: Vec<&str> = line.split_whitespace().take(3).collect();
        match words[..] {
            [".section", name, ..] => is_in_table = name.contains("debug_"),
            [".text" | ".data" | ".bss"] => is_in_table = false,
            [".loc", _, number] => {
                mark = number
                    .parse::<u32>()
                    .ok()
                    .and_then(|own| own.checked_sub(1))
                    .map(links::mark_offset)
                    .unwrap_or_default()
            }
            [".size", ..] => mark.clear(),
            _ => {}
        }
        let first = words.first().copied().unwrap_or_default();
        if !is_in_table
            && ![".loc", ".file", ".cfi_", ".Ltmp", ".Lfunc_begin"].iter().any(|start| first.starts_with(start))
        {
            let is_instruction = line.starts_with('\t') && !first.starts_with('.');
            text.extend([line, if is_instruction { &mark } else { "" }, "\n"]);
        }
    }
    text
}
