//! `add_unit_loop`: a loop of one iteration, for other steps to take hold of.

use crate::base::DType;
use crate::tir::ir::Expr;
use crate::tir::schedule::nest::variable;
use crate::tir::schedule::{Id, Result, Schedule};

impl Schedule {
    pub fn add_unit_loop(&mut self, id: Id) -> Result<Id> {
        self.scope(id)?;
        self.require_room(id)?;
        let span = self.span(id);
        let unit = self.new_loop(variable("u", DType::INT32, span), Expr::int(1, DType::INT32), span);
        let (parent, position) = self.detach(id);
        self.insert_nest(parent, position, &[unit], id);
        Ok(unit)
    }
}
