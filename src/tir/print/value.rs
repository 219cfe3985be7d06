//! Types, targets, and the values of attributes.

use super::Printer;
use super::scope::Frame;
use crate::base::Target;
use crate::base::target::Spelling;
use crate::tir::ir::*;
use serde_json::Value as Json;
use std::fmt::Write;

impl Printer {
    pub(super) fn ty(&mut self, ty: &Type) {
        match ty {
            Type::Prim(dtype) => _ = write!(self.out, "T.{}", dtype.spelled(self.dialect)),
            Type::Pointer { element, scope } => {
                _ = write!(self.out, "T.handle(\"{}\"", element.spelled(self.dialect));
                if !scope.is_empty() {
                    self.put(", ");
                    self.quoted(scope);
                }
                self.put(")");
            }
        }
    }

    /// The call that makes a variable like `var`.
    pub(super) fn declaration(&mut self, var: &Var) {
        self.ty(&var.ty);
        if let Type::Prim(_) = var.ty {
            self.put(if var.is_size { "(is_size_var=True)" } else { "()" });
        }
    }

    pub(super) fn env_thread(&mut self, var: &Var, tag: &str) {
        self.put("T.env_thread(");
        self.quoted(tag);
        if self.usage.implied_thread_type(var) != var.dtype() {
            _ = write!(self.out, ", \"{}\"", var.dtype());
        }
        self.put(")");
    }

    pub(super) fn attrs<'a>(&mut self, attrs: impl Iterator<Item = (&'a Name, &'a Value)>) {
        self.put("{");
        self.separated(attrs, |this, (key, value)| {
            this.quoted(&if this.is_tirx() { super::tirx::key_name(key) } else { (&**key).into() });
            this.put(": ");
            if this.is_tirx() && &**key == key::KERNEL_LAUNCH_PARAMS {
                this.launch_params(value)
            } else {
                this.value(value)
            }
        });
        self.put("}");
    }

    /// The last argument of a call, if there is anything in it.
    pub(super) fn annotations(&mut self, annotations: &Attrs) {
        if !annotations.is_empty() {
            self.put(", annotations=");
            self.attrs(annotations.iter());
        }
    }

    pub(super) fn value(&mut self, value: &Value) {
        match value {
            Value::None => self.put("None"),
            Value::Expr(expr) if self.is_tirx() => self.bare_value(expr),
            Value::Expr(expr) => self.expr(expr),
            Value::Buffer(buffer) => self.buffer(buffer),
            Value::Target(target) => self.target(target),
            Value::List(items) => {
                self.put("[");
                self.separated(items.iter(), Self::value);
                self.put("]");
            }
            Value::Dict(entries) => self.attrs(entries.iter()),
            Value::IterVar(iter) => {
                self.put("T.iter_var(");
                self.var(&iter.var);
                self.put(", ");
                match &iter.domain {
                    Some(domain) => self.range(domain),
                    None => self.put("None"),
                }
                for text in [&iter.kind, &iter.tag] {
                    self.put(", ");
                    self.quoted(text);
                }
                self.put(")");
            }
            Value::Reducer(reducer) => self.reducer(reducer),
        }
    }

    pub(super) fn range(&mut self, range: &Range) {
        self.put("T.Range(");
        self.bounds(range);
        self.put(")");
    }

    fn reducer(&mut self, reducer: &Reducer) {
        self.put("T.comm_reducer(lambda ");
        self.frames.push(Frame::without_lines());
        self.separated(&reducer.params, |this, var| {
            let name = this.define(var.id(), &var.name);
            this.put(&name);
        });
        self.put(": ");
        match &reducer.results[..] {
            [only] => self.expr(only),
            results => self.tuple(results, Self::expr),
        }
        self.close_frame();
        self.put(", ");
        self.list(&reducer.identity);
        self.put(")");
    }

    fn target(&mut self, target: &Target) {
        self.put("T.target(");
        let has_flags = |target: &Target| matches!(target.spelling().0, Spelling::Text(text) if text.contains(' '));
        match target.spelling() {
            _ if self.is_tirx() && (has_flags(target) || target.host().is_some_and(|host| has_flags(&host))) => {
                self.json(&super::tirx::target_dict(target))
            }
            (Spelling::Text(text), Some(host)) => {
                self.quoted(text);
                self.put(", host=");
                match host.spelling() {
                    (Spelling::Text(_), Some(_)) => self.target(host),
                    _ => self.json(&host.to_json()),
                }
            }
            _ => self.json(&target.to_json()),
        }
        self.put(")");
    }

    pub(super) fn json(&mut self, json: &Json) {
        match json {
            Json::Null => self.put("None"),
            Json::Bool(value) => self.put(if *value { "True" } else { "False" }),
            Json::Number(value) => _ = write!(self.out, "{value}"),
            Json::String(text) => self.quoted(text),
            Json::Array(items) => {
                self.put("[");
                self.separated(items, Self::json);
                self.put("]");
            }
            Json::Object(entries) => {
                let mut entries: Vec<_> = entries.iter().collect();
                entries.sort_by_key(|(key, _)| *key);
                self.put("{");
                self.separated(entries, |this, (key, value)| {
                    this.quoted(key);
                    this.put(": ");
                    this.json(value);
                });
                self.put("}");
            }
        }
    }
}
