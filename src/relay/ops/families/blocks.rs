//! Operators that move square blocks of an image into its channels, and back.

use super::prelude::*;

const BLOCKS: &[Attr] = &[int("block_size", 1), layout("layout", "NCHW"), choice("mode", &["DCR", "CRD", ""])];

pub static ROWS: &[Row] = table! {
    Kind::Defined {
        "nn.depth_to_space"(data) BLOCKS => &composed(Pattern::Injective, depth_to_space),
            "Spreads channels over squares of `block_size`. With `CRD`, the channels of one square are adjacent.";
        "nn.space_to_depth"(data) BLOCKS => &composed(Pattern::Injective, space_to_depth),
            "Gathers each square of `block_size` into the channels, which undoes `nn.depth_to_space` with `DCR`.";
    }
};

/// Applies `rearrange` to the data as `NCHW`. It is also given the size of a block.
fn as_planes<'r>(recipe: Recipe<'r>, rearrange: impl FnOnce(Term<'r>, i64) -> Result<Term<'r>>) -> Result<Term<'r>> {
    recipe.ranked(0, 4)?;
    let size = recipe.at_least("block_size", recipe.attrs.int("block_size"), 1)?;
    let relaid = |data: Term<'r>, from: &str, to: &str| match from == to {
        true => data,
        false => data.apply("layout_transform", &[("src_layout", text(from)), ("dst_layout", text(to))]),
    };
    let layout = recipe.attrs.str("layout");
    Ok(relaid(rearrange(relaid(recipe.arg(0), layout, "NCHW"), size)?, "NCHW", layout))
}

fn require_multiple(recipe: Recipe, dim: Option<&Dim>, (parts, what): (i64, &str)) -> Result<()> {
    recipe.require(dim.map_or(true.into(), |dim| dims::is_multiple(dim, parts)), || {
        recipe.needs(0, format!("an image whose {what} is a multiple of {parts}"))
    })
}

fn transposed(data: Term, axes: [i64; 6]) -> Term {
    data.apply("transpose", &[("axes", ints(axes))])
}

fn depth_to_space(recipe: Recipe) -> Result<Term> {
    as_planes(recipe, |data, size| {
        let area = size.saturating_mul(size);
        require_multiple(recipe, data.shape().get(1), (area, "number of channels"))?;
        let squares = match recipe.attrs.str("mode") {
            "CRD" => transposed(
                data.reshape(&[0, -4, -1, area, -2]).reshape(&[0, 0, -4, size, size, -2]),
                [0, 1, 4, 2, 5, 3],
            ),
            _ => transposed(data.reshape(&[0, -4, area, -1, -2]).reshape(&[0, -4, size, size, -2]), [0, 3, 4, 1, 5, 2]),
        };
        Ok(squares.reshape(&[0, 0, -3, -3]))
    })
}

fn space_to_depth(recipe: Recipe) -> Result<Term> {
    as_planes(recipe, |data, size| {
        require_multiple(recipe, data.shape().get(2), (size, "height"))?;
        require_multiple(recipe, data.shape().get(3), (size, "width"))?;
        let squares = transposed(data.reshape(&[0, 0, -4, -1, size, -4, -1, size]), [0, 3, 5, 1, 2, 4]);
        Ok(squares.reshape(&[0, -3, -2]).reshape(&[0, -3, -2]))
    })
}
