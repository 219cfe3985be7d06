//! The bodies of the targets in `fuzz/`. Each takes any bytes, and panics if a reader breaks a promise.

#[cfg(test)]
mod tests;

use crate::base::diagnostic::has_errors;
use crate::base::{Code, Diagnostic, Dialect, SourceFile, Sources, render};
use crate::driver::execute::Saved;
use crate::driver::{Error, Language, Module, Purpose};
use crate::relay::metadata::Metadata;
use crate::runtime::tensor_file;
use crate::tir::dialect::unsayable;
use crate::tir::parse::host;
use crate::vm;

/// TVMScript in either dialect, as a file of its own and among other Python. Says whether it was accepted.
pub fn tir(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let is_in_python = text.contains("import ") && python(&text);
    alone("input.tir", &text, Language::Tir) || is_in_python
}

/// A Relay file. Says whether it was accepted.
pub fn relay(bytes: &[u8]) -> bool {
    alone("input.relay", &String::from_utf8_lossy(bytes), Language::Relay)
}

/// The JSON of Relay's metadata, under a program that uses its entries. Says whether it was accepted.
pub fn metadata(bytes: &[u8]) -> bool {
    let json = String::from_utf8_lossy(bytes);
    let metadata = Metadata::read(&json).unwrap_or_default();
    let each = |key: &str, before: &str, after: &str| -> String {
        let one = |index: usize| format!("{}meta[{key}][{index}]{after}, ", before.replace('#', &index.to_string()));
        (0..metadata.count(key).min(4)).map(one).collect()
    };
    let params = each("tir.Var", "%v#: Tensor[(", "), int8]") + &each("tir.SizeVar", "%s#: Tensor[(", "), int8]");
    let fields = each("relay.Constant", "", "")
        + &each("VirtualDevice", "on_device(%x, virtual_device=", ")")
        + &each("relay.attrs.Conv2DAttrs", "nn.conv2d(%x, %x, ", ")")
        + &each("relay.attrs.ReduceAttrs", "sum(%x, ", ")")
        + &each("runtime.BoxInt", "fn (Primitive=", ") { 1 }");
    let text = format!("def @main({params}%x: Tensor[(1, 1, 3, 3), float32]) {{ ({fields}) }}\n#[metadata]\n{json}");
    alone("input.relay", &text, Language::Relay)
}

/// A file of tensors in any format. Says whether it was accepted.
pub fn tensors(bytes: &[u8]) -> bool {
    let read = tensor_file::read(bytes);
    match &read {
        Ok((format, entries)) => {
            let held = |entries: Vec<(String, Result<_, _>)>| -> Vec<_> {
                entries.into_iter().filter_map(|(name, entry)| Some((name, entry.ok()?))).collect()
            };
            let mut tensors = held(entries.clone());
            let written = tensor_file::write(*format, &tensors).expect("what was read cannot be written");
            let mut again = held(tensor_file::read(&written).expect("what was written cannot be read").1);
            // A .safetensors file is written in an order of its own.
            [&mut tensors, &mut again].into_iter().for_each(|all| all.sort_by(|a, b| a.0.cmp(&b.0)));
            assert_eq!(tensors, again);
        }
        Err(error) => assert!(!error.message.is_empty() && !error.message.contains(['\n', '\x1b']), "{error:?}"),
    }
    read.is_ok()
}

/// A saved executable. Says whether it was accepted, once its header had been made to agree with the rest.
pub fn executable(bytes: &[u8]) -> bool {
    let read = |bytes: Vec<u8>| {
        let mut sources = Sources::default();
        let saved = Saved::read("input.ircx", &bytes.into(), &mut sources);
        let shown = match &saved {
            Ok(saved) => vm::disassemble::text(&saved.executable, &sources),
            Err(Error::Usage { message, .. }) => message.clone(),
            Err(other) => panic!("{other:?}"),
        };
        assert!(!shown.is_empty() && !shown.contains('\x1b'), "{shown:?}");
        saved.is_ok()
    };
    read(bytes.to_vec());
    // Hardly any change gets past the checksum, or leaves the description as long as it was.
    let mut sealed = [bytes, &[0; 256]].concat();
    let description = sealed[32..].iter().take_while(|&&byte| byte != 0).count() as u64;
    sealed[24..32].copy_from_slice(&description.to_le_bytes());
    vm::file::seal(&mut sealed);
    read(sealed)
}

fn alone(name: &str, text: &str, language: Language) -> bool {
    let mut sources = Sources::default();
    let file = sources.add(name, text);
    let (program, mut diagnostics) = Module::read(&file, language, Purpose::Inspect);
    let is_accepted = !has_errors(&diagnostics);
    diagnostics.extend(program.problems(&file, &Default::default()));
    assert_located(&sources, &file, &diagnostics);
    let program = is_accepted.then_some(program);
    program.iter().for_each(|program| assert_prints(program, text));
    assert_formats(&sources, &file, language, program.as_ref());
    is_accepted
}

fn python(text: &str) -> bool {
    let mut sources = Sources::default();
    let file = sources.add("input.py", text);
    assert_located(&sources, &file, &Module::check(&file, Language::Tir, &Default::default()));
    let instances =
        host::read(&file, false, &crate::relax::read::Relax, None).all.into_iter().flat_map(|script| script.instances);
    let whole = Vec::from_iter(
        instances.map(|own| own.program).filter(|own| own.diagnostics.is_empty() && own.open.is_empty()),
    );
    whole.iter().for_each(|program| assert_prints(&program.module.clone().into(), text));
    !whole.is_empty()
}

fn assert_located(sources: &Sources, file: &SourceFile, diagnostics: &[Diagnostic]) {
    for diagnostic in diagnostics {
        let edits = diagnostic.fixes.iter().flat_map(|fix| &fix.edits).map(|edit| edit.span);
        for span in diagnostic.labels.iter().map(|label| label.0).chain(edits).chain([diagnostic.span]) {
            assert!(span.file == file.id && file.text.get(span.range()).is_some(), "not located: {diagnostic:?}");
        }
    }
    for diagnostic in diagnostics.iter().take(2) {
        assert!(render::human(sources, diagnostic, false).contains("┌─"), "not drawn: {diagnostic:?}");
    }
}

fn assert_prints(program: &Module, source: &str) {
    let module = &program.tir;
    match program.spelling() {
        // With this, a function need not be well formed, but what is printed must be.
        Language::Tir if source.contains("check_well_formed") => _ = program.print(false),
        Language::Tir => {
            assert_reads_as(&program.print(false), program, "the printed text");
            let dialect = if module.dialect == Dialect::Tir { Dialect::Tirx } else { Dialect::Tir };
            if !has_errors(&unsayable(module, dialect)) {
                let converted = Module::from(crate::tir::ir::Module { dialect, ..module.clone() });
                assert_reads_as(&converted.print(false), &converted, "the converted text");
            }
        }
        Language::Relay => [false, true]
            .into_iter()
            .for_each(|inline| assert_reads_as(&program.print(inline), program, "the printed text")),
    }
}

#[track_caller]
fn assert_reads_as(text: &str, program: &Module, what: &str) {
    let mut sources = Sources::default();
    if let Err(problem) = program.read_back(text, &mut sources) {
        panic!("{what} does not read back: {}{text}", render::short(&sources, &problem));
    }
}

fn assert_formats(sources: &Sources, file: &SourceFile, language: Language, program: Option<&Module>) {
    let format = if language == Language::Tir { crate::fmt::tir } else { crate::fmt::relay };
    match format(file) {
        Ok(tidy) if tidy == file.text => {}
        Ok(tidy) => {
            let again = format(&Sources::default().add("again", &*tidy));
            assert_eq!(again.as_ref(), Ok(&tidy), "formatting is not idempotent");
            program.into_iter().for_each(|program| assert_reads_as(&tidy, program, "the formatted text"));
        }
        Err(errors) => {
            assert_located(sources, file, &errors);
            let is_given_up = errors[0].code == Code::Unsupported && errors[0].message.starts_with("formatting");
            assert!(!is_given_up || program.is_none(), "the formatter's layout changes the tokens");
        }
    }
}
