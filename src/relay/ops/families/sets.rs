//! Operators that list some of a tensor's elements, whose number depends on their values.

use super::prelude::*;

pub static ROWS: &[Row] = table! {
    Kind::Defined {
        "argwhere"(condition) => &composed(Pattern::Opaque, argwhere),
            "A row of coordinates for each element that is not zero.";
        "unique"(data) &[stored("Unique", flag("sorted", true)), flag("return_counts", false)] => &composed(Pattern::Opaque, unique),
            "A vector's distinct elements, where each first is, which of them each element is, their number, and perhaps \
             how often each occurs. Zeros fill each list to the vector's length.";
    }
};

fn scatter<'r>(recipe: Recipe<'r>, args: [Term<'r>; 3], reduction: &str) -> Term<'r> {
    recipe.call("scatter_elements", &args, &[("reduction", text(reduction))])
}

fn argwhere(recipe: Recipe) -> Result<Term> {
    let (data, rank) = (recipe.arg(0), recipe.tensor(0)?.shape.len());
    let is_set = data.reshape(&[-1]).cast(DType::BOOL);
    let count = is_set.cast(DType::INT32).apply("sum", &[("keepdims", AttrValue::Bool(true))]).cast(DType::INT64);
    if rank == 0 {
        let sized = recipe.sized(count, &[-1]);
        return Ok(sized.positions(1).lying_along(0, 2).apply("tile", &[("reps", ints([1, 0]))]));
    }
    // Each element is written where the next one that is set belongs, so that one is the last to be written there.
    let places = is_set.apply("cumsum", &[("dtype", text(DType::INT32)), ("exclusive", AttrValue::Bool(true))]);
    let list = scatter(recipe, [recipe.sized(count + 1, &[-1]).positions(1), places, is_set.positions(0)], "update");
    let mut rest = list.apply("strided_slice", &[("begin", ints([0])), ("end", ints([-1]))]);
    let mut coordinates = Vec::new();
    for axis in (1..rank).rev() {
        let size = data.size(axis).cast(DType::INT32).with("maximum", 1);
        coordinates.insert(0, rest.with("mod", size));
        rest = rest / size;
    }
    coordinates.insert(0, rest);
    Ok(recipe.tuple(&coordinates).apply("stack", &[along(1)]))
}

fn unique(recipe: Recipe) -> Result<Term> {
    let data = recipe.ranked(0, 1).and(Ok(recipe.arg(0)))?;
    let (order, at) = (data.apply("argsort", &[]), data.positions(0));
    let (sorted, zeros) = (data.take(order, 0).kept(), at.apply("zeros_like", &[]));
    let is_new =
        sorted.with("not_equal", sorted.take(at - 1, 0)).with("logical_or", at.with("equal", 0)).cast(DType::INT32);
    let count = is_new.apply("sum", &[("keepdims", AttrValue::Bool(true))]);
    let mut groups = is_new.apply("cumsum", &[]) - 1;
    let mut firsts = scatter(recipe, [zeros + i64::from(i32::MAX), groups, order], "min");
    if !recipe.attrs.flag("sorted") {
        let by_first = firsts.apply("argsort", &[]);
        groups = scatter(recipe, [zeros, by_first, at], "update").take(groups, 0);
        firsts = firsts.take(by_first, 0);
    }
    let is_spare = at.with("greater_equal", count);
    let inverse = scatter(recipe, [zeros, order, groups], "update");
    let mut results = vec![data.take(firsts, 0).except(is_spare, 0), firsts.except(is_spare, 0), inverse, count];
    if recipe.attrs.flag("return_counts") {
        results.push(scatter(recipe, [zeros, groups, zeros + 1], "add"));
    }
    Ok(recipe.tuple(&results))
}
