//! Makes a loop a function of its own: for the thread pool to call with a range of iterations, or to keep a long
//! function from growing.

use super::Outcome;
use super::emitter::{Emitter, Frame, Value};
use crate::base::{DType, Span};
use crate::tir::analysis::captures::Captures;
use crate::tir::ir::{For, Stmt, Var};
use crate::tir::visit::for_each_var;
use inkwell::attributes::AttributeLoc;
use inkwell::module::Linkage;
use inkwell::types::{BasicMetadataTypeEnum, BasicTypeEnum};
use inkwell::values::FunctionValue;

impl<'c> Emitter<'c, '_> {
    fn captured(&self, body: &[Stmt], own: Option<&Var>) -> Vec<Var> {
        let Captures { mut vars, buffers, .. } = Captures::of(body);
        for buffer in &buffers {
            vars.insert(buffer.data.clone());
            buffer.layout().for_each(|part| for_each_var(part, |var| _ = vars.insert(var.clone())));
        }
        vars.into_iter().filter(|var| Some(var) != own && self.frame.values.contains(var)).collect()
    }

    pub fn open_task(&self, name: &str, params: &[BasicTypeEnum<'c>]) -> FunctionValue<'c> {
        let params: Vec<BasicMetadataTypeEnum> = params.iter().map(|&ty| ty.into()).collect();
        let function =
            self.module.add_function(name, self.context.i32_type().fn_type(&params, false), Some(Linkage::Internal));
        self.builder.position_at_end(self.context.append_basic_block(function, "entry"));
        function
    }

    /// Starts a function whose first parameters are `vars`, and gives the frame that it interrupts. A loop takes what
    /// it captures as parameters, since only those can be marked as not aliased.
    fn open_loop(&mut self, vars: &[Var], params: &[BasicTypeEnum<'c>]) -> (FunctionValue<'c>, Frame<'c>) {
        let function = self.open_task("irc_loop", params);
        let are_distinct = vars.iter().all(|var| !var.dtype().is_handle() || self.frame.unaliased.contains(var));
        let outer = std::mem::take(&mut self.frame);
        for (index, (var, param)) in vars.iter().zip(function.get_params()).enumerate() {
            self.bind(var, param);
            if are_distinct && var.dtype().is_handle() {
                self.mark(function, AttributeLoc::Param(index as u32), "noalias", 0);
                self.frame.unaliased.insert(var.clone());
            }
        }
        (function, outer)
    }

    /// Runs `nest`, which must not return, through a call that is not inlined.
    pub fn outlined(&mut self, nest: &Stmt) -> Outcome<()> {
        let ((_, resume), vars) = (self.current()?, self.captured(std::slice::from_ref(nest), None));
        let values = vars.iter().map(|var| self.var(var)).collect::<Outcome<Vec<_>>>()?;
        let (function, outer) = self.open_loop(&vars, &Vec::from_iter(values.iter().map(|value| value.get_type())));
        self.mark(function, AttributeLoc::Function, "noinline", 0);
        self.body(&nest.clone().into(), None)?;
        self.builder.build_return(Some(&self.status(0)))?;
        self.frame = outer;
        self.builder.position_at_end(resume);
        let status = self.call(function, &values)?;
        self.check(status)
    }

    pub fn parallel(&mut self, node: &For, min: Value<'c>, extent: Value<'c>) -> Outcome<()> {
        let (dtype, (_, resume), vars) =
            (node.var.dtype(), self.current()?, self.captured(&node.body, Some(&node.var)));
        let values = vars.iter().map(|var| self.var(var)).chain([Ok(min)]).collect::<Outcome<Vec<_>>>()?;
        let types: Vec<BasicTypeEnum> = values.iter().map(|value| value.get_type()).collect();
        let long: BasicTypeEnum = self.context.i64_type().into();

        let (looping, outer) = self.open_loop(&vars, &[&types[..], &[long, long]].concat());
        let params = looping.get_params();
        self.frame.is_parallel_task = true;
        let [first, stop] = [1, 2].map(|after| self.cast(params[vars.len() + after], DType::INT64, dtype, Span::NONE));
        self.iterate(node, params[vars.len()], [first?, stop?])?;
        self.builder.build_return(Some(&self.status(0)))?;
        self.frame = outer;

        let record = self.context.struct_type(&types, false);
        let task = self.open_task("irc_task", &[self.pointer_type(), long, long]);
        let given = task.get_params();
        let packed = self.builder.build_load(record, given[0].into_pointer_value(), "")?.into_struct_value();
        let field = |index: usize| Ok(self.builder.build_extract_value(packed, index as u32, "")?);
        let args = (0..types.len()).map(field).chain([Ok(given[1]), Ok(given[2])]).collect::<Outcome<Vec<_>>>()?;
        self.builder.build_return(Some(&self.call(looping, &args)?))?;

        self.builder.position_at_end(resume);
        let environment = self.reserve(record.into())?;
        for (index, &value) in values.iter().enumerate() {
            let place = self.builder.build_struct_gep(record, environment.into_pointer_value(), index as u32, "")?;
            self.builder.build_store(place, value)?;
        }
        let args = [
            task.as_global_value().as_pointer_value().into(),
            environment,
            self.cast(extent, dtype, DType::INT64, Span::NONE)?,
        ];
        let status = self.call(self.external("irc_parallel", Some(self.context.i32_type().into()), &args), &args)?;
        self.check(status)
    }
}
