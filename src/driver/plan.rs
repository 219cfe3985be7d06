//! Decides which steps of a pipeline a request runs, and why. The runner and `irc pipeline` both take its answer.

use super::table::*;
use super::{Invocation, Language, Pass, Settings, lower, optimize};
use crate::base::Target;
use crate::base::target::DeviceKind;
use crate::relay::passes::KeptOps;
use crate::tir::passes::annotations::BindTargetOptions;

/// A pass, its arguments as a user would write them, the targets that it is for, and when it runs.
pub(super) type Step = (&'static Pass, &'static str, Only, When);

#[derive(Clone, Copy)]
pub(super) enum When {
    /// No code can be generated without it, for this reason.
    Needed(&'static str),
    /// From the pass's own level on.
    AtLevel,
    /// From its level on, and whenever one of these passes runs. They do without it if it is disabled.
    AtLevelOrFor(&'static [&'static Pass]),
    /// Only if one of these passes runs, to finish its work.
    After(&'static [&'static Pass]),
    /// When the result is to be run or built, at every level.
    ForBackEnd,
    /// Only when the result is for the virtual machine, and then as this says.
    ForVm(&'static When),
    /// At every level, for this reason.
    Always(&'static str),
    OnRequest,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Only {
    Any,
    Gpu,
    Cuda,
}

/// What the result of the pipelines is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    /// To be printed as TIR.
    Listing,
    /// To be compiled for another program to call.
    Kernels,
    /// To be run now, on this machine.
    Run,
    /// To be saved as an executable.
    Save,
}

impl Goal {
    /// Whether it is for the virtual machine, which calls one function.
    pub fn has_entry(self) -> bool {
        matches!(self, Goal::Run | Goal::Save)
    }
}

/// The user's choice of passes, with every name checked.
#[derive(Clone)]
pub struct Choices {
    pub level: u8,
    pub settings: Settings,
    pub required: Vec<&'static str>,
    pub disabled: Vec<&'static str>,
    pub cut: Option<Cut>,
}

impl Choices {
    /// The usual passes of a level.
    pub fn at_level(level: u8) -> Choices {
        Choices { level, settings: Settings::at_level(level), required: Vec::new(), disabled: Vec::new(), cut: None }
    }

    /// Whether native code checks what is not proved.
    pub fn has_checks(&self) -> bool {
        !self.disabled.contains(&INSERT_CHECKS.name)
    }

    pub fn disable_checks(&mut self) {
        self.disabled.push(INSERT_CHECKS.name);
    }

    /// The request to list a program in `language`, with `@main` as its entry.
    pub fn request<'r>(&'r self, language: Language, target: Option<&'r Target>) -> Request<'r> {
        let Choices { level, settings, required, disabled, cut } = self;
        let (level, cut, goal, entry, kept_ops) = (*level, *cut, Goal::Listing, "main", &[][..]);
        Request {
            language,
            target,
            level,
            required,
            disabled,
            settings,
            goal,
            entry,
            kept_ops,
            may_use_opencl: false,
            cut,
        }
    }
}

/// What the user asks of a pipeline.
#[derive(Clone, Copy)]
pub struct Request<'r> {
    /// That of the program. One in Relay goes through both pipelines, so the passes of either may be named.
    pub language: Language,
    /// With its host. Without one, every step is listed.
    pub target: Option<&'r Target>,
    pub level: u8,
    pub required: &'r [&'static str],
    pub disabled: &'r [&'static str],
    pub settings: &'r Settings,
    pub goal: Goal,
    /// The Relay function to keep, with what it uses.
    pub entry: &'r str,
    /// The Relay operators whose calls must keep their shapes and layouts, since the user has a kernel for them.
    pub kept_ops: &'r [String],
    /// Whether a part of the program may run on OpenCL although `target` is another.
    pub may_use_opencl: bool,
    pub cut: Option<Cut>,
}

/// A place in the pipelines, from which on they are planned for another level and with no pass required.
#[derive(Clone, Copy)]
pub struct Cut {
    /// How many steps come before it. For a Relay program, its own steps come first.
    pub steps: usize,
    pub level: u8,
}

/// A step of the pipeline, and why it runs or does not.
pub struct Planned {
    pub text: String,
    pub invocation: Invocation,
    pub runs: bool,
    /// Whether no code can be generated without it.
    pub is_needed: bool,
    pub reason: String,
}

/// A target for each kind of device that a program may name.
const TARGETS: &[&str] = &["llvm", "cuda", "opencl", "vulkan", "metal", "rocm", "webgpu", "hexagon", "ext_dev"];

/// Each OpenCL device says where a sub-buffer may start, and none is known to ask for more than a page.
const OPENCL_ALIGNMENT: usize = 4096;

impl Request<'_> {
    /// Every step that lowers TIR, in order. The error says why the request cannot be met.
    pub fn plan(&self) -> Result<Vec<Planned>, String> {
        self.plan_steps(lower::STEPS, Language::Tir)
    }

    /// Every step that takes Relay to calls of TIR functions, in order.
    pub fn plan_relay(&self) -> Result<Vec<Planned>, String> {
        self.plan_steps(optimize::STEPS, Language::Relay)
    }

    fn plan_steps(&self, steps: &[Step], language: Language) -> Result<Vec<Planned>, String> {
        let mut planned: Vec<Planned> = steps.iter().map(|step| self.decide(step)).collect::<Result<_, _>>()?;
        for (index, (.., when)) in steps.iter().enumerate() {
            let (When::AtLevelOrFor(users) | When::After(users)) = when else { continue };
            let runs = |user: &&&Pass| planned.iter().any(|step| step.runs && step.invocation.pass.is(user));
            let (user, step) = (users.iter().find(runs), &mut planned[index]);
            if let Some(user) = user.filter(|_| !step.runs && !step.invocation.pass.is_among(self.disabled)) {
                (step.runs, step.reason) = (true, format!("needed by {}", user.name));
            }
        }
        for name in self.required {
            let mut own = planned.iter().filter(|step| step.invocation.pass.is_among(&[name]));
            match own.next() {
                Some(step) if step.runs || own.any(|step| step.runs) => {}
                Some(step) => return Err(format!("{name} cannot be required: it is {}", step.reason)),
                None if self.language == Language::Relay && Pass::named(name)?.language() != language => {}
                None => return Err(format!("{name} is not in this pipeline; `irc run-pass --pass {name}` runs it")),
            }
        }
        if let Some(Cut { steps: kept, level }) = self.cut {
            let skipped = if self.language == language { 0 } else { optimize::STEPS.len() };
            let later = Request { level, required: &[], cut: None, ..*self }.plan_steps(steps, language)?;
            planned.truncate(kept.saturating_sub(skipped));
            planned.extend(later.into_iter().skip(planned.len()));
        }
        Ok(planned)
    }

    fn decide(&self, &(pass, arguments, only, when): &Step) -> Result<Planned, String> {
        let (text, invocation) = self.invocation(pass, arguments)?;
        let Pass { name, level, .. } = *pass;
        let (device, is_required) = (self.target.map(Target::device), pass.is_among(self.required));
        let is_for_cpu = device.is_some_and(|device| !device.is_gpu());
        let lacks_layouts =
            invocation.options_of(&CONVERT_LAYOUT).is_some_and(|options| options.desired_layouts.is_empty());
        let (runs, reason) = match when {
            _ if only == Only::Gpu && is_for_cpu => (false, "only for GPUs".to_owned()),
            _ if only == Only::Cuda && device.is_some_and(|device| device != DeviceKind::Cuda) => {
                (false, "only for CUDA".to_owned())
            }
            When::ForVm(&when) if self.goal.has_entry() || is_required => {
                return self.decide(&(pass, arguments, only, when));
            }
            When::ForVm(_) => (false, "run by `irc run` and `irc build --emit exe`".to_owned()),
            When::Needed(why) if self.disabled.contains(&name) => {
                let instead = match pass.is(&FUSE_OPS) {
                    true => "`--config relay.FuseOps.fuse_opt_level=0` keeps each operator apart",
                    false => "`irc run-pass` runs any passes",
                };
                return Err(format!("{name} cannot be disabled, because {why}; {instead}"));
            }
            When::Needed(why) => (true, format!("needed for code generation: {why}")),
            _ if pass.is(&MAKE_PACKED_API) && self.required.contains(&MAKE_UNPACKED_API.name) => {
                (false, "replaced by MakeUnpackedAPI".to_owned())
            }
            _ if pass.is(&MAKE_PACKED_API) && device.is_some_and(DeviceKind::is_gpu) => {
                return self.decide(&(
                    pass,
                    arguments,
                    only,
                    When::Needed("only a function on the host can launch kernels"),
                ));
            }
            _ if pass.is_among(self.disabled) => (false, "disabled".to_owned()),
            When::After(_) => (false, "no pass leaves it anything to do here".to_owned()),
            _ if is_required && lacks_layouts => {
                (false, "given no layouts; set them with `--config relay.ConvertLayout.desired_layouts=...`".to_owned())
            }
            _ if is_required => (true, "required".to_owned()),
            _ if pass.is(&MAKE_PACKED_API) && self.goal != Goal::Listing && is_for_cpu => {
                (false, "left out of a CPU build, whose callers pass plain pointers".to_owned())
            }
            When::ForBackEnd if self.goal != Goal::Listing => (true, "native code is checked".to_owned()),
            When::ForBackEnd => (false, "run by `irc run` and `irc build`, unless they get --unchecked".to_owned()),
            When::Always(why) => (true, why.to_owned()),
            When::OnRequest => (false, "run only with --require-pass".to_owned()),
            _ if level <= self.level => (true, format!("level {level}")),
            _ => (false, format!("level {level}, which is above -O{}", self.level)),
        };
        Ok(Planned { text, invocation, runs, is_needed: matches!(when, When::Needed(_)), reason })
    }

    /// A step with the options that come from the request, and its text.
    fn invocation(&self, pass: &Pass, arguments: &str) -> Result<(String, Invocation), String> {
        let target = self.target.cloned().unwrap_or_else(Target::llvm);
        if pass.is(&BIND_TARGET) {
            return Ok((pass.name.to_owned(), Invocation::new(&BIND_TARGET, BindTargetOptions { target, host: None })));
        }
        // A required pass that reads the level does at least the work of level 1.
        let settings = self.settings.with_level(self.level.max(pass.is_among(self.required).into()));
        let mut invocation = Invocation::parse_list(&format!("{}({arguments})", pass.name), &settings)?.remove(0);
        let mut shown: Vec<String> = (!arguments.is_empty()).then(|| arguments.to_owned()).into_iter().collect();
        if let Some(options) = invocation.options_of_mut(&REMOVE_UNUSED_FUNCTIONS) {
            options.entry_functions = vec![self.entry.to_owned()];
        } else if let Some(options) = invocation.options_of_mut(&PLAN_DEVICES) {
            options.targets.extend(TARGETS.iter().filter_map(|name| Target::parse(name).ok()));
            options.default = Some(target.without_host());
        } else if let Some(options) = invocation.options_of_mut(&ALTER_OP_LAYOUT) {
            options.target = target;
        } else if let Some(options) = invocation.options_of_mut(&MEMORY_PLAN) {
            if self.may_use_opencl || target.device() == DeviceKind::OpenCl {
                options.alignment = options.alignment.max(OPENCL_ALIGNMENT);
            }
        } else if let Some(options) = invocation.options_of_mut(&FUSE_OPS) {
            options.join_rows |= self.level >= 3 && !settings.gives(pass, "join_rows");
            shown.push(format!("fuse_opt_level={}", options.fuse_opt_level.0));
            shown.extend(options.join_rows.then(|| "join_rows=True".to_owned()));
        }
        let keep = invocation.options.fields().into_iter().find_map(|field| field.downcast_mut());
        if let Some(KeptOps(kept)) = keep.filter(|_| !self.kept_ops.is_empty()) {
            kept.extend_from_slice(self.kept_ops);
            shown.push(format!("keep={kept:?}").replace('"', "'"));
        }
        let text = if shown.is_empty() { pass.name.to_owned() } else { format!("{}({})", pass.name, shown.join(", ")) };
        Ok((text, invocation))
    }
}
