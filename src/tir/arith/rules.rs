//! The rewrites that the canonical forms of sums, divisions and comparisons do not cover.
//!
//! In a pattern, `x`, `y` and `z` are any integers, `n` is one that is not a constant, `c` and `d` are
//! constants, and `p`, `q` and `r` are conditions. `+`, `*`, `min` and `max` match either way round.

/// What must be known for a rule to apply.
#[derive(Clone, Copy, Debug)]
pub(super) enum Guard {
    /// This condition holds.
    Proven(&'static str),
    /// This part of the pattern does not overflow.
    Exact(&'static str),
}

pub(super) struct Rule {
    pub name: &'static str,
    pub pattern: &'static str,
    pub result: &'static str,
    pub guards: &'static [Guard],
}

macro_rules! rules {
    ($($name:ident: $pattern:literal => $result:literal $(if $($guard:ident $text:literal),+)?;)*) => {
        pub(super) const RULES: &[Rule] = &[$(Rule {
            name: stringify!($name),
            pattern: $pattern,
            result: $result,
            guards: &[$($(Guard::$guard($text)),+)?],
        }),*];
    };
}

rules! {
    min_decided: "min(x, y)" => "x" if Proven "x <= y";
    max_decided: "max(x, y)" => "x" if Proven "y <= x";
    min_of_constants: "min(min(x, c), d)" => "min(x, min(c, d))";
    max_of_constants: "max(max(x, c), d)" => "max(x, max(c, d))";
    min_of_sums: "min(x + z, y + z)" => "min(x, y) + z" if Exact "x + z", Exact "y + z";
    max_of_sums: "max(x + z, y + z)" => "max(x, y) + z" if Exact "x + z", Exact "y + z";
    min_of_differences: "min(x - z, y - z)" => "min(x, y) - z" if Exact "x - z", Exact "y - z";
    max_of_differences: "max(x - z, y - z)" => "max(x, y) - z" if Exact "x - z", Exact "y - z";
    min_of_subtrahends: "min(z - x, z - y)" => "z - max(x, y)" if Exact "z - x", Exact "z - y";
    max_of_subtrahends: "max(z - x, z - y)" => "z - min(x, y)" if Exact "z - x", Exact "z - y";
    min_of_multiples: "min(x * c, y * c)" => "min(x, y) * c" if Proven "0 < c", Exact "x * c", Exact "y * c";
    max_of_multiples: "max(x * c, y * c)" => "max(x, y) * c" if Proven "0 < c", Exact "x * c", Exact "y * c";
    min_with_multiple: "min(x * c, d)" => "min(x, d // c) * c" if Proven "0 < c", Proven "d % c == 0", Exact "x * c";
    max_with_multiple: "max(x * c, d)" => "max(x, d // c) * c" if Proven "0 < c", Proven "d % c == 0", Exact "x * c";
    min_of_quotients: "min(x // c, y // c)" => "min(x, y) // c" if Proven "0 < c";
    max_of_quotients: "max(x // c, y // c)" => "max(x, y) // c" if Proven "0 < c";
    min_plus_max: "min(x, y) + max(x, y)" => "x + y";

    common_factor: "x * n + y * n" => "n * (x + y)";
    common_factor_subtracted: "x * n - y * n" => "n * (x - y)";
    whole_and_remainder: "x // n * n + x % n" => "x";

    min_below: "min(x, y) < z" => "x < z or y < z";
    max_below: "max(x, y) < z" => "x < z and y < z";
    below_min: "z < min(x, y)" => "z < x and z < y";
    below_max: "z < max(x, y)" => "z < x or z < y";
    below_or_equal: "x < y or x == y" => "x <= y";

    not_not: "not (not p)" => "p";
    not_below: "not x < y" => "y <= x";
    not_at_most: "not x <= y" => "y < x";
    not_equal: "not x == y" => "x != y";
    not_unequal: "not x != y" => "x == y";
    not_both: "not (p and q)" => "not p or not q";
    not_either: "not (p or q)" => "not p and not q";
    and_twice: "p and p" => "p";
    or_twice: "p or p" => "p";
    and_from_the_left: "p and (q and r)" => "p and q and r";
    or_from_the_left: "p or (q or r)" => "p or q or r";

    ramp_plus_ramp: "ramp(x, c) + ramp(y, d)" => "ramp(x + y, c + d)";
    ramp_minus_ramp: "ramp(x, c) - ramp(y, d)" => "ramp(x - y, c - d)";
    ramp_plus: "ramp(x, z) + broadcast(y)" => "ramp(x + y, z)";
    ramp_minus: "ramp(x, z) - broadcast(y)" => "ramp(x - y, z)";
    minus_ramp: "broadcast(y) - ramp(x, z)" => "ramp(y - x, 0 - z)";
    ramp_times: "ramp(x, z) * broadcast(y)" => "ramp(x * y, z * y)";
    ramp_in_whole_steps: "ramp(x, c) // broadcast(d)" => "ramp(x // d, c // d)"
        if Proven "0 < d", Proven "c % d == 0", Exact "ramp(x, c)";
    ramp_remainder_in_whole_steps: "ramp(x, c) % broadcast(d)" => "broadcast(x % d)"
        if Proven "0 < d", Proven "c % d == 0", Exact "ramp(x, c)";
    ramp_in_one_period: "ramp(x, c) // broadcast(d)" => "broadcast(x // d)"
        if Proven "0 < d", Exact "ramp(x, c)", Proven "x // d == (x + c * last) // d";
    ramp_remainder_in_one_period: "ramp(x, c) % broadcast(d)" => "ramp(x % d, c)"
        if Proven "0 < d", Exact "ramp(x, c)", Proven "x // d == (x + c * last) // d";
}
