//! What each name in a file stands for. A reader fills one in when an editor asks.

use super::Span;
use rustc_hash::FxHashMap;

pub struct Symbol<M> {
    /// The name in its definition. A builtin has none.
    pub span: Span,
    pub meaning: M,
}

pub struct Index<M> {
    pub symbols: Vec<Symbol<M>>,
    /// Each name in the file, definitions too, with the number of its symbol.
    pub occurrences: Vec<(Span, usize)>,
    /// The names in scope at the probe.
    pub visible: Vec<(String, M)>,
    probe: Option<u32>,
    keys: FxHashMap<String, usize>,
}

impl<M> Index<M> {
    pub fn new(probe: Option<u32>) -> Self {
        Index { symbols: Vec::new(), occurrences: Vec::new(), visible: Vec::new(), probe, keys: FxHashMap::default() }
    }

    pub fn is_probed(&self, span: Span) -> bool {
        self.probe.is_some_and(|probe| (span.start..=span.end).contains(&probe))
    }

    pub fn add_builtin(&mut self, span: Span, meaning: M) {
        self.occurrences.push((span, self.symbols.len()));
        self.symbols.push(Symbol { span: Span::NONE, meaning });
    }

    /// Adds a name for the symbol that `key` identifies. Its uses may come before its definition.
    pub fn add_keyed(&mut self, key: String, span: Span, meaning: M, defines: bool) {
        let number = *self.keys.entry(key).or_insert(self.symbols.len());
        match self.symbols.get_mut(number) {
            Some(symbol) if defines => *symbol = Symbol { span: symbol.span.or(span), meaning },
            Some(_) => {}
            None => self.symbols.push(Symbol { span: if defines { span } else { Span::NONE }, meaning }),
        }
        self.occurrences.push((span, number));
    }

    /// Gives the names of the symbol `later` to the symbol `earlier`, whose own must all have been added before them.
    pub fn merge(&mut self, earlier: &str, later: &str) {
        let (Some(&earlier), Some(&later)) = (self.keys.get(earlier), self.keys.get(later)) else { return };
        let since = self.occurrences.iter_mut().rev().map(|(_, number)| number).take_while(|own| **own != earlier);
        since.filter(|own| **own == later).for_each(|own| *own = earlier);
    }
}
