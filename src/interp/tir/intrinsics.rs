//! What each intrinsic computes.

use super::code::Value;
use super::eval::{Outcome, int, unsupported};
use super::machine::{Frame, Machine};
use super::memory::{self, WARP_SIZE};
use crate::base::scalar::{self, Scalar};
use crate::tir::builtins::Intrinsic::{self, *};

impl Machine<'_> {
    pub fn intrinsic(
        &mut self,
        frame: &mut Frame,
        call: &Value,
        intrinsic: Intrinsic,
        args: &[Value],
        thread: usize,
        lane: usize,
    ) -> Outcome<Scalar> {
        let dtype = call.dtype.element();
        let refuse = || unsupported(&format!("`{}` here", intrinsic.signature().path()), call.span);
        let half = |vector: &Value| usize::from(vector.dtype.lanes.count / 2);
        match (intrinsic, args) {
            (Likely | ThreadInvariant | Vectorlow, [inner]) => return self.eval(frame, inner, thread, lane),
            (Vectorhigh, [vector]) => {
                return self.eval(frame, vector, thread, half(vector) + lane % half(vector).max(1));
            }
            (Vectorcombine, _) => return self.lane_of(frame, args, lane as i128, thread, call.span),
            (Assume | Undef | TypeAnnotation | PtxCommitGroup | PtxWaitGroup, _) => return Ok(Scalar::Int(0)),
            (StructGet, [of, index, field]) => {
                let [of, index, field] = [of, index, field].map(|part| self.int(frame, part, thread));
                return self.field(of?, index?, field?, dtype).ok_or_else(refuse);
            }
            (Vscale, _) => return Ok(Scalar::Int(1)),
            (AccessPtr, [element, data, offset, ..]) => {
                let (offset, data) = (self.int(frame, offset, thread)?, self.int(frame, data, thread)?);
                return Ok(Scalar::Int(crate::runtime::raw::advanced(data, offset, element.dtype.bytes())));
            }
            (Reinterpret, [inner])
                if memory::is_storable(dtype)
                    && memory::is_storable(inner.dtype)
                    && !dtype.is_bool()
                    && !inner.dtype.is_bool() =>
            {
                let (from, to) = (inner.dtype.element().bytes() as usize, dtype.bytes() as usize);
                let (mut bytes, first) = ([0; 16], lane * to / from);
                for part in 0..to.div_ceil(from) {
                    memory::write(
                        &mut bytes[part * from..],
                        inner.dtype,
                        self.eval(frame, inner, thread, first + part)?,
                    );
                }
                return Ok(memory::read(&bytes[lane * to % from..], dtype));
            }
            (WarpShuffle | WarpShuffleUp | WarpShuffleDown, [_, value, which, width, _]) => {
                let (which, width) =
                    (self.int(frame, which, thread)?, self.int(frame, width, thread)?.clamp(1, WARP_SIZE as i128));
                // PTX's `shfl` uses only the low five bits of a lane or a distance.
                let (own, which) = (thread as i128 % width, which.rem_euclid(WARP_SIZE as i128));
                let other = if intrinsic == WarpShuffle {
                    which.rem_euclid(width)
                } else {
                    own + if intrinsic == WarpShuffleUp { -which } else { which }
                };
                let source = Some((thread as i128 - own + other) as usize)
                    .filter(|&source| (0..width).contains(&other) && source < frame.threads());
                return self.eval(frame, value, source.unwrap_or(thread), lane);
            }
            (Dp4a, [a, b, rest @ ..]) if a.dtype.lanes == b.dtype.lanes => {
                let mut sum = rest.first().map_or(Ok(0), |start| self.int(frame, start, thread))?;
                for part in 0..usize::from(a.dtype.lanes.count) {
                    sum = sum.wrapping_add(
                        int(self.eval(frame, a, thread, part)?).wrapping_mul(int(self.eval(frame, b, thread, part)?)),
                    );
                }
                return Ok(Scalar::Int(scalar::wrap(sum, dtype)));
            }
            _ if args.len() > 4 || args.is_empty() => return Err(refuse()),
            _ => {}
        }
        let mut values = [Scalar::Int(0); 4];
        for (value, arg) in values.iter_mut().zip(args) {
            *value = self.eval(frame, arg, thread, lane)?;
        }
        intrinsic.evaluate(values, args[0].dtype, dtype, lane).ok_or_else(refuse)
    }
}
